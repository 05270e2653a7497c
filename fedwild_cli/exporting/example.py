"""Applies the model in this folder to images, and prints a line of JSON for each.

pip install onnxruntime pillow  # And as needed: tifffile imagecodecs pydicom pillow-heif
python predict.py IMAGE_OR_FOLDER... [--out FOLDER_FOR_MASKS_AND_MAPS]
"""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

NEEDS_FEDWILD = "this example cannot read it as training did; use `fedwild predict`"
WINDOWED = ("CR", "DX", "MG", "MR")


def files(paths: list[str], are_clouds: bool) -> Iterator[str]:
    """Yield the paths, with each folder replaced by the images under it that are not hidden."""
    suffixes = {".xyz"} if are_clouds else {*Image.registered_extensions(), ".dcm", ".heic"}
    for path in paths:
        if not Path(path).is_dir():
            yield path
            continue
        for file in sorted(Path(path).rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.suffix.lower() in suffixes and file.is_file() and not is_hidden:
                yield str(file)


def read(path: str, spec: dict[str, Any]) -> Any:
    """Return an upright image in levels from 0 to 255, as in training. The model resizes it."""
    if spec.get("points"):
        return read_cloud(path, spec["points"])
    with Path(path).open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM" or path.lower().endswith(".dcm"):
        return read_dicom(path, spec)
    if start[:2] in (b"II", b"MM") and (levels := read_tiff(path, spec)) is not None:
        return levels
    if start[4:10] == b"ftyphe":
        import pillow_heif

        pillow_heif.register_heif_opener()
    image: Image.Image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith(("I", "F")):
        return scaled(np.asarray(image), spec, spec["intensity_range"])
    if start.startswith(b"\x89PNG") and start[24] == 16:
        import imagecodecs

        if start[25] != 2 or Image.open(path).getexif():  # Not plain RGB.
            raise ValueError(NEEDS_FEDWILD)
        values = imagecodecs.png_decode(Path(path).read_bytes())
        return scaled(values, spec, spec["intensity_range"])
    if not (spec["bands"] and image.mode in ("L", "LA", "RGBA")):
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    is_plain = not spec["bands"] and spec["dtype"] == "uint8"
    return np.asarray(image) if is_plain else scaled(np.asarray(image), spec, (0, 255))


def read_cloud(path: str, count: int) -> Any:
    """Return so many points in the unit ball, chosen as training chose them."""
    if not path.lower().endswith(".xyz"):
        raise ValueError(NEEDS_FEDWILD)
    points = np.unique(np.loadtxt(path, usecols=(0, 1, 2), ndmin=2) + 0.0, axis=0)
    random = np.random.default_rng(
        int.from_bytes(hashlib.sha256(points.tobytes()).digest()[:8], "big")
    )
    points -= points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1).max()
    chosen = points[np.resize(random.permutation(len(points)), count)]
    return np.rint((chosen + 1) * 127.5).astype(np.uint8)


def read_tiff(path: str, spec: dict[str, Any]) -> Any:
    """Return None for an ordinary 8-bit picture."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        tags, is_new = page.tags, spec["intensity"] == "calibrated"
        no_data = tags.valueof("GDAL_NODATA") if is_new else None
        is_photo = page.samplesperpixel in (1, 3) or not (is_new and page.is_geotiff)
        if is_new and page.samplesperpixel == 4 and page.photometric == 2:
            # A fourth band that is seldom clear or opaque may be infrared.
            last = np.take(page.asarray(), 3, page.axes.index("S"))
            is_photo = is_photo and np.isin(last, (0, 255)).mean() >= 0.05
        axes = tiff.series[0].axes
        if "C" in axes or axes == "QYX" or (spec["bands"] and axes == "IYX"):
            raise ValueError(NEEDS_FEDWILD)
        if page.bitspersample <= 8 and page.samplesperpixel <= 4 and is_photo and not no_data:
            return None
        if page.photometric not in (1, 2) or tags.valueof("Orientation", 1) != 1:
            raise ValueError(NEEDS_FEDWILD)
        stored = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2)
        values = stored.reshape(*stored.shape[:2], -1).astype(float)
        has_units = is_new and 'role="unittype"' in tags.valueof("GDAL_METADATA", "")
    ends = (0, 255) if stored.dtype == np.uint8 else spec["intensity_range"]
    if has_units and not ends:
        raise ValueError("its values have units, and the model has no range for them")
    if no_data:
        mark = max(
            float(no_data), np.finfo(stored.dtype).min if stored.dtype.kind == "f" else -np.inf
        )
        missing = np.isclose(values, mark, 1e-5 * (stored.dtype.kind == "f"), 0)
        values[missing[..., :3].all(axis=2) if stored.dtype == np.uint8 else missing] = np.nan
    if is_new and page.bitspersample < 8 * stored.itemsize:
        ends = ends or (0, 2**page.bitspersample - 1)
    return scaled(values, spec, ends, may_be_shares=stored.dtype.kind == "f")


def read_dicom(path: str, spec: dict[str, Any]) -> Any:
    """Read a classic grey file: CT, radiographs and MR with a window, or any by a set range."""
    import pydicom

    data, ends = pydicom.dcmread(path), spec["intensity_range"]
    is_ct = data.get("Modality") == "CT" and "LOCALIZER" not in data.get("ImageType", ())
    is_in_units = is_ct and "RescaleIntercept" in data and data.get("RescaleType", "HU") == "HU"
    is_classic = (
        data.PhotometricInterpretation[:-1] == "MONOCHROME" and "NumberOfFrames" not in data
    )
    has_window = data.get("WindowWidth") and "VOILUTFunction" not in data
    is_unitless = (
        not str(data.get("RescaleType", "")).upper().startswith("H") and "Units" not in data
    )
    if not ends and has_window and is_unitless and data.get("Modality") in WINDOWED:
        centre, width = (float(np.ravel(v)[0]) for v in (data.WindowCenter, data.WindowWidth))
        ends = centre - width / 2, centre + width / 2 - (width > 1)
    if not (is_classic and spec["intensity"] == "calibrated" and (is_in_units or ends)):
        raise ValueError(NEEDS_FEDWILD)
    stored = data.pixel_array
    values = pydicom.pixels.apply_modality_lut(stored, data).astype(float)
    if (padding := data.get("PixelPaddingValue")) is not None:
        marks = np.array([padding, data.get("PixelPaddingRangeLimit", padding)]).astype(
            stored.dtype
        )
        values[(stored >= marks.min()) & (stored <= marks.max())] = np.nan
    if not ends:
        values = np.interp(values, spec["hounsfield"]["units"], spec["hounsfield"]["levels"])
    black, white = ends or (0, 255)
    if data.PhotometricInterpretation == "MONOCHROME1":
        values = black + white - values
    return scaled(values, spec, (black, white))


def scaled(values: Any, spec: dict[str, Any], ends: Any, may_be_shares: bool = False) -> Any:
    """Choose the bands, and map `ends`, or else the image's own, to 0 and 255. NaN is black."""
    values, bands = np.atleast_3d(values).astype(float), spec["bands"]
    if bands and max(bands) <= values.shape[2]:
        values = values[..., np.subtract(bands, 1)]
    elif values.shape[2] not in ((len(bands),) if bands else (1, 3)):
        raise ValueError(f"it has {values.shape[2]} bands; {NEEDS_FEDWILD}")
    if not ends:
        known = values[np.isfinite(values)]
        ends = known.min(), known.max()
        if may_be_shares and spec["intensity"] == "calibrated" and 0 <= ends[0] <= ends[1] <= 1:
            ends = 0, 1
    black, white = ends
    levels = (values - black) * (255 / (white - black) if white > black else 0)
    levels = np.nan_to_num(levels).clip(0, 255)
    if levels.shape[2] < 3:  # One band is grey, and two get a black third.
        levels = np.dstack([levels] * 3 if levels.shape[2] == 1 else [levels, levels[..., 0] * 0])
    return (np.rint(levels) if spec["dtype"] == "uint8" else levels).astype(spec["dtype"])


def predict(session: Any, classes: list[str], pixels: Any) -> dict[str, Any]:
    """Return the model's answer for one image. Masks and maps are in it as arrays."""
    names = [output.name for output in session.get_outputs()]
    outputs = session.run(names, {"images": pixels[None]})
    answer = {
        name: each[0] if each.ndim > 3 or name == "mask" else each[0].tolist()
        for name, each in zip(names, outputs, strict=True)
    }
    is_whole = answer.keys() & {"probabilities", "value"}
    first = of_the_image(answer, classes) if is_whole else of_its_parts(answer, classes)
    if "is_ood" in answer:
        answer.setdefault("needs_review", answer["is_ood"])
    is_covariate, shift = answer.pop("is_covariate", None), None
    if is_covariate is not None and answer["is_ood"]:
        shift = "covariate" if is_covariate else "semantic"
    return {**first, **answer, "shift": shift}


def of_its_parts(answer: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    """Take the boxes, joints or class shares out of the outputs, and return them by name."""
    if "boxes" in answer:
        rows = zip(*map(answer.pop, ("box_classes", "box_scores", "boxes", "is_sure")), strict=True)
        found: dict[str, Any] = {"boxes": [], "margin_boxes": []}
        for index, score, box, is_sure in rows:
            own = {"label": classes[index], "score": score, "box": box}
            found["boxes" if is_sure else "margin_boxes"].append(own)
        return found
    if "joints" in answer:
        joints = zip(classes, answer.pop("joints"), answer.pop("joint_scores"), strict=True)
        return {
            "joints": {name: {"x": x, "y": y, "score": score} for name, (x, y), score in joints}
        }
    if answer.pop("pixel_scores", None) is not None:
        shares = np.bincount(answer["mask"].ravel(), minlength=len(classes)) / answer["mask"].size
        return {"shares": dict(zip(classes, shares.tolist(), strict=True))}
    return {}


def of_the_image(answer: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    """Name the classes in the outputs, and return the label, the findings or the value."""
    ranked = np.argsort(answer.get("probabilities", []))[::-1]
    if "value" in answer:
        first = {"value": answer.pop("value")[0]}
    elif "variance" in answer:
        first = {"label": classes[ranked[0]]}
    else:
        named = answer.pop("findings", None) or [p >= 0.5 for p in answer["probabilities"]]
        first = {"labels": [classes[index] for index in ranked if named[index]]}
    for name in answer.keys() & {"probabilities", "variance"}:
        answer[name] = {classes[index]: answer[name][index] for index in ranked}
    if "prediction_set" in answer:
        answer["prediction_set"] = [classes[i] for i in ranked if answer["prediction_set"][i]]
    return first


def save(answer: dict[str, Any], out: Path | None, name: str) -> None:
    """Take the arrays out of an answer, and write them if there is a folder for them."""
    for key in [key for key, each in answer.items() if isinstance(each, np.ndarray)]:
        array = answer.pop(key)
        if out:
            (out / key).mkdir(parents=True, exist_ok=True)
            path = out / key / f"{name}.{'png' if key == 'mask' else 'npy'}"
            answer.setdefault("files", []).append(str(path))
            with path.open("xb") as file:  # Nothing is overwritten.
                if key == "mask":
                    Image.fromarray(array.astype(np.min_scalar_type(array.max()))).save(file, "PNG")
                else:
                    np.save(file, array[..., 0] if array.shape[2:] == (1,) else array)


def main(paths: list[str]) -> int:
    """Return 2 if there is no image, or one could not be read."""
    out, uses = None, Counter[str]()
    if "--out" in paths[:-1]:
        at = paths.index("--out")
        out, paths = Path(paths[at + 1]), paths[:at] + paths[at + 2 :]
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            print(f"{out} is in use. Give --out a new or empty folder.", file=sys.stderr)
            return 2
    model = Path(__file__).with_name("model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map["fedwild"])
    if not (found := list(files(paths, bool(about["input"]["points"])))):
        print(f"There is no image in {', '.join(paths)}.", file=sys.stderr)
    status = 0 if found else 2
    for path in found:
        try:
            pixels = read(path, about["input"])
        except Exception as error:  # Each decoder has errors of its own.
            print(f"Cannot read {path}: {error}", file=sys.stderr)
            status = 2
        else:
            answer, stem = (
                predict(session, about["classes"], pixels),
                Path(path).stem.replace("~", "_"),
            )
            uses[stem.casefold()] += 1
            save(answer, out, stem + f"~{uses[stem.casefold()]}" * (uses[stem.casefold()] > 1))
            print(json.dumps({"path": path, **answer}))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
