"""Applies the model in this folder to NIfTI scans, and prints a line of JSON for each.

pip install onnxruntime nibabel
python predict.py SCAN_OR_FOLDER... [--out FOLDER_FOR_MASKS]
"""

import argparse
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import onnxruntime
from nibabel.orientations import apply_orientation, io_orientation, ornt_transform

NEEDS_FEDWILD = "use `fedwild predict`"
NIFTI = re.compile(r"(.+?)(?:_([0-9]{4}))?\.nii(?:\.gz)?", re.IGNORECASE)
OTHER_SCANS = re.compile(r".+\.(dcm|dic|dicom|ima|nrrd|mha|mhd|mgz)", re.IGNORECASE)
MASKS = re.compile(r"(labels|masks|segmentations)(tr|ts|val?)?", re.IGNORECASE)
NOT_CT = "the model learnt from CT, and these values do not look like Hounsfield units"
SHRUNK = "it is larger than the model's field of view, and was shrunk to fit"
GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)

Spec = dict[str, Any]
Network = Callable[[Any], dict[str, Any]]
"""From one patch, shaped (modalities, x, y, z), to the graph's outputs for it."""


def is_dicom(path: Path) -> bool:
    """Tell by the content, since scanners often give no suffix."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def cases(paths: list[Path], modalities: int) -> Iterator[list[Path]]:
    """Yield each scan's files. A series is named by one slice, so that it is refused once."""
    found: dict[object, list[Path]] = {}
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file != path and (is_hidden or file.is_dir() or MASKS.fullmatch(file.parent.name)):
                continue
            if NIFTI.fullmatch(file.name):
                own = siblings(file, modalities)
                found[own[0]] = own
            elif file == path or OTHER_SCANS.fullmatch(file.name) or is_dicom(file):
                found.setdefault(file if file == path else file.parent, [file])
    yield from found.values()


def siblings(file: Path, modalities: int) -> list[Path]:
    """Return NAME_0000, NAME_0001 and so on, if the file is one modality of several."""
    name = NIFTI.fullmatch(file.name)
    if not (name and name[2] and modalities > 1 and file.exists()):
        return [file]
    beside = {each: NIFTI.fullmatch(each.name) for each in sorted(file.parent.iterdir())}
    numbers = {each: int(m[2]) for each, m in beside.items() if m and m[2] and m[1] == name[1]}
    return [*numbers] if len(numbers) > 1 and max(numbers.values()) < modalities else [file]


def load(path: Path) -> tuple[Any, Any, Any]:
    """Return a file's image, its affine in millimetres, and its values by (modality, x, y, z)."""
    if not NIFTI.fullmatch(path.name):
        if is_dicom(path) or path.suffix.lower() == ".dcm":
            raise ValueError(f"DICOM is not read here; convert it to NIfTI, or {NEEDS_FEDWILD}")
        raise ValueError("it is not a .nii or .nii.gz file; convert it to NIfTI")
    image: Any = nibabel.load(path)
    if len(image.shape) < 3 or min(image.shape[:3]) < 2:
        raise ValueError(f"it has {image.shape} voxels, which is no volume")
    if image.get_data_dtype().kind not in "uif":
        raise ValueError("its voxels are colours or complex numbers; save real values")
    affine = np.array(image.affine, float)
    affine[:3] *= {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    steps = affine[:3, :3] / (spacing := np.linalg.norm(affine[:3, :3], axis=0))
    cosines = abs(steps.T @ steps)
    drift = cosines[:2, 2] * spacing[2] * (image.shape[2] - 1) / spacing[:2]  # In pixels.
    if not (drift.max() <= 0.1 and cosines[0, 1] * max(image.shape[:2]) <= 0.5):
        raise ValueError(f"its axes are sheared, as by a tilted gantry; {NEEDS_FEDWILD}")
    values = np.nan_to_num(np.asarray(image.dataobj, np.float32), False, 0, 0, 0)
    return image, affine, np.moveaxis(values.reshape((*image.shape[:3], -1), order="F"), 3, 0)


def read(files: list[Path], spec: Spec) -> tuple[Any, Any, Any, Any, list[str]]:
    """Return the first file's image, then the upright voxels, their moments, spacing and notes.

    As in training, voxels are half-precision deviations from the mean of those that are not 0.
    """
    images, places, voxels, moments, are_ct = [], [], [], [], []
    for image, affine, channels in map(load, files):
        turn = io_orientation(affine)
        for values in channels:
            planes = (plane[plane != 0].astype(float) for plane in values.T)
            count, total, squares = np.sum([(len(e), e.sum(), e @ e) for e in planes], axis=0)
            mean = float(total / max(count, 1))
            deviation = math.sqrt(max(squares / max(count, 1) - mean**2, 0)) or 1.0
            moments.append((mean, deviation))
            are_ct.append(looks_like_ct(values))
            values = apply_orientation((values - mean) / deviation, turn)
            voxels.append(values.clip(-6e4, 6e4, out=values).astype(np.float16))
        images.append(image)
        upright = affine @ nibabel.orientations.inv_ornt_aff(turn, image.shape[:3])
        corners = [*product(*((0, side - 1) for side in voxels[-1].shape), [1])]
        places.append((upright, np.array(corners) @ upright.T))
    if len(voxels) != len(spec["windows"]):
        raise ValueError(f"the model takes {len(spec['windows'])} modalities, not {len(voxels)}")
    spacing = np.linalg.norm(places[0][0][:3, :3], axis=0)
    apart = max(np.linalg.norm(own - places[0][1], axis=1).max() for _, own in places)
    if apart > spacing.min() / 2 or len({each.shape for each in voxels}) > 1:
        raise ValueError("its modalities lie on different grids; register them")
    is_odd = any(window and not ct for window, ct in zip(spec["windows"], are_ct, strict=True))
    return images[0], np.stack(voxels), moments, spacing, [NOT_CT] * is_odd


def looks_like_ct(values: Any) -> bool:
    """Air and soft tissue, each at its Hounsfield value, fill much of nearly every CT."""
    sample = values[::4, ::4, ::2]
    shares = (sample < -900).mean(), (abs(sample) < 200).mean()
    return bool(min(shares) > 0.01 and sample.min() >= -3100)


def standardised(voxels: Any, moments: Any, spec: Spec) -> Any:
    """Apply the intensity rule: a modality with a window goes back to its units, and is clipped."""
    values = voxels.astype(np.float32)
    for own, (mean, deviation), window in zip(values, moments, spec["windows"], strict=True):
        if window:
            clipped = (own * deviation + mean).clip(window["low"], window["high"])
            own[:] = (clipped - window["mean"]) / window["deviation"]
    return values


def interpolated(values: Any, size: Any) -> Any:
    """Resize the last three axes linearly, so that their outer edges stay in place."""
    for axis, new in zip((-3, -2, -1), size, strict=True):
        if (old := values.shape[axis]) != new:
            places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
            low, share = places.astype(int), (places % 1).astype(np.float32)
            share = share.reshape(-1, *[1] * (-1 - axis))
            above = values.take((low + 1).clip(max=old - 1), axis)
            values = values.take(low, axis)
            above -= values
            above *= share
            values += above
    return values


def averaged(values: Any, size: Any) -> Any:
    """Shrink the last three axes. Each new voxel is the mean of the old ones that it touches."""
    for axis, new in zip((-3, -2, -1), size, strict=True):
        if (old := values.shape[axis]) != new:
            rows = np.moveaxis(values, axis, 0)
            parts = (rows[i * old // new : -(-(i + 1) * old // new)] for i in range(new))
            values = np.stack([each.mean(0, np.float32) for each in parts], axis)
    return values


def padded(values: Any, patch: Any) -> tuple[Any, tuple[slice, ...]]:
    """Return the values amid zeros, at least as large as the patch, and where they lie."""
    sides = values.shape[1:]
    spare = np.subtract(patch, sides).clip(0).tolist()
    inside = (slice(s // 2, s // 2 + side) for s, side in zip(spare, sides, strict=True))
    return np.pad(values, [(0, 0), *((s // 2, s - s // 2) for s in spare)]), (slice(None), *inside)


def blended_logits(network: Network, values: Any, patch: Any, overlap: float) -> Any:
    """Slide the patch over the values. Where windows overlap, their middles count most."""
    values, inside = padded(values, patch)
    x, y, z = (np.exp(-32 * ((np.arange(side) - (side - 1) / 2) / side) ** 2) for side in patch)
    weight = (x[:, None, None] * y[:, None] * z).clip(1e-3).astype(np.float32)
    starts = [
        [*range(0, length - side, max(1, int(side * (1 - overlap)))), length - side]
        for length, side in zip(values.shape[1:], patch, strict=True)
    ]
    total, weights = np.zeros(0, np.float32), np.zeros(values.shape[1:], np.float32)
    for start in product(*starts):
        window: Any = (..., *(slice(at, at + side) for at, side in zip(start, patch, strict=True)))
        logits = network(values[window])["logits"]
        total = total if total.size else np.zeros((len(logits), *weights.shape), np.float32)
        total[window] += logits * weight
        weights[window] += weight
    total /= weights
    return total[inside]


def likeliest(logits: Any, shape: Any, about: Spec) -> Any:
    """Return the classes of the mask and of the margin, which is the mask if there is none."""
    logits -= np.logaddexp.reduce(logits, axis=0)
    least = math.log(about["guard"].get("decision", {}).get("margin", 1))
    best, labels = np.full(shape, -np.inf, np.float32), np.zeros((2, *shape), np.uint8)
    # The background comes last, and takes from the margin only what is below its threshold.
    for index in np.argsort(np.equal(about["mask_values"], 0), kind="stable"):
        is_better = (own := interpolated(logits[index], shape)) > best
        labels[0][is_better] = index
        labels[1][is_better if about["mask_values"][index] else is_better & (best < least)] = index
        np.maximum(best, own, out=best)
    return labels


def segment(network: Network, voxels: Any, moments: Any, spacing: Any, about: Spec) -> Any:
    """Return each voxel's class in the mask and in the margin. A large scan goes in slabs."""
    spec, shape = about["input"], voxels.shape[1:]
    patch, zoom = spec["patch"], spacing / spec["spacing"]
    patches = np.maximum(shape * zoom / patch, 1)
    held = math.prod(shape) * max(3, len(voxels) + 1)
    held += int((shape * zoom).prod()) * (2 * len(about["classes"]) + len(voxels))
    axis = int(patches.argmax())
    length, margin = shape[axis], math.ceil(patch[axis] / zoom[axis] / 2)
    slabs = min(math.ceil(held / spec["most_values"]), math.ceil(patches[axis]), length)
    overlap = 0.25 if patches.prod() > spec["many_patches"] else 0.5
    classes, before = np.empty((2, *shape), np.uint8), (slice(None),) * (1 + axis)
    for start, stop in pairwise(np.linspace(0, length, slabs + 1).astype(int).tolist()):
        low, high = max(0, start - margin), min(length, stop + margin)
        slab = voxels[(*before, slice(low, high))]
        size = (slab.shape[1:] * zoom).round().clip(1).astype(int)
        values = interpolated(standardised(slab, moments, spec), size)
        labels = likeliest(blended_logits(network, values, patch, overlap), slab.shape[1:], about)
        classes[(*before, slice(start, stop))] = labels[(*before, slice(start - low, stop - low))]
    return classes


def overview(voxels: Any, moments: Any, spacing: Any, spec: Spec) -> tuple[Any, bool]:
    """Return the whole scan as one patch, and whether it was shrunk to fit."""
    kept, extent = list(voxels.shape[1:]), voxels.shape[1:] * spacing
    while math.prod(kept) > spec["most_kept_voxels"]:
        axis = int(np.where(np.greater(kept, 1), extent / kept, np.inf).argmin())
        kept[axis] = (kept[axis] + 1) // 2
    values = standardised(averaged(voxels, kept).astype(np.float16), moments, spec)
    whole = (extent / spec["spacing"]).round().clip(1).astype(int)
    size = np.minimum(whole, spec["patch"])
    values = interpolated(averaged(values, np.where(kept >= 2 * size, size, kept)), size)
    return padded(values, spec["patch"])[0], bool((whole > size).any())


def flagged(outputs: Spec) -> Spec:
    """Return the outputs about a whole scan as plain values, with None for flags that it lacks."""
    answer = {name: each.tolist() for name, each in outputs.items() if name != "logits"}
    is_covariate, shift = answer.pop("is_covariate", None), None
    if is_covariate is not None and answer["is_ood"]:
        shift = "covariate" if is_covariate else "semantic"
    return dict.fromkeys(("ood_score", "is_ood", "needs_review")) | answer | {"shift": shift}


def classified(outputs: Spec, classes: list[str]) -> Spec:
    """Return a classifier's answer."""
    answer = flagged(outputs)
    ranked = np.argsort(-outputs["probabilities"], kind="stable")
    answer["probabilities"] = {classes[index]: answer["probabilities"][index] for index in ranked}
    if "prediction_set" in answer:
        answer["prediction_set"] = [classes[i] for i in ranked if answer["prediction_set"][i]]
    return {"label": classes[ranked[0]], "prediction_set": None, **answer}


def predict(network: Network, about: Spec, files: list[Path]) -> tuple[Spec, Any]:
    """Return one scan's answer and, from a segmenter, its masks by kind, placed like its file."""
    image, voxels, moments, spacing, notes = read(files, about["input"])
    whole, is_shrunk = overview(voxels, moments, spacing, about["input"])
    outputs = network(whole)
    if "mask_values" not in about:
        return classified(outputs, about["classes"]) | {"notes": notes + [SHRUNK] * is_shrunk}, {}
    classes = segment(network, voxels, moments, spacing, about)
    values = np.array(about["mask_values"], np.min_scalar_type(max(about["mask_values"])))
    sizes = {
        name: float(np.count_nonzero(classes[0] == index) * spacing.prod() / 1000)
        for index, name in enumerate(about["classes"])
        if values[index]
    }
    back = ornt_transform(io_orientation(np.eye(4)), io_orientation(image.affine))
    kinds, masks = ["mask", *["margin"] * ("margin" in about["guard"].get("decision", {}))], {}
    for kind, own in zip(kinds, classes, strict=False):
        masks[kind] = nibabel.Nifti1Image(apply_orientation(values[own], back), None)
        for field in GEOMETRY:
            masks[kind].header[field] = image.header[field]
    return {"millilitres": sizes, "notes": notes, **flagged(outputs)}, masks


def network_of(session: Any) -> Network:
    """Return what runs the graph on one patch."""
    names = [output.name for output in session.get_outputs()]

    def network(patch: Any) -> dict[str, Any]:
        outputs = session.run(names, {"patch": np.ascontiguousarray(patch[None])})
        return {name: each[0] for name, each in zip(names, outputs, strict=True)}

    return network


def save(mask: Any, files: list[Path], out: Path) -> str:
    """Write the mask under its scan's name, and never over another file."""
    stem = re.sub(r"(?i)\.nii(\.gz)?$", "", files[0].name)
    stem, number = stem[:-5] if len(files) > 1 else stem, 1
    target = out / f"{stem}.nii.gz"
    while target.exists():
        target = out / f"{stem}~{(number := number + 1)}.nii.gz"
    out.mkdir(parents=True, exist_ok=True)
    nibabel.save(mask, target)
    return str(target)


def main() -> int:
    """Return 2 if there is no scan, or one has no answer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="SCAN_OR_FOLDER")
    parser.add_argument("--out", type=Path, help="A folder for the masks of a segmenter.")
    given, model = parser.parse_args(), Path(__file__).with_name("model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map["fedwild"])
    if given.out and "mask_values" not in about:
        parser.error("this model gives no masks; leave --out out")
    if not (found := list(cases(given.paths, len(about["input"]["windows"])))):
        print(f"There is no scan in {', '.join(map(str, given.paths))}.", file=sys.stderr)
    status = 0 if found else 2
    for files in found:
        try:
            answer, masks = predict(network_of(session), about, files)
            for kind, mask in masks.items() if given.out else ():
                answer[kind] = save(mask, files, given.out / ("margins" * (kind == "margin")))
        except Exception as error:  # nibabel, gzip and the disk each have errors of their own.
            print(f"No answer for {files[0]}: {error}", file=sys.stderr)
            status = 2
        else:
            print(json.dumps({"path": str(files[0]), **answer}))
    return status


if __name__ == "__main__":
    sys.exit(main())
