"""Made-up scans, in which every value is known from its place in the patient."""

import json
import subprocess
import sys

import nibabel
import numpy as np

TILT = np.radians(20)


def put_nifti(path, values, affine=None, kind=nibabel.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(kind(values, np.eye(4) if affine is None else affine), path)


def places(shape, affine):
    """Return each voxel's RAS millimetres, on the last axis."""
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def slope(ras):
    """Linear, so that interpolation gives it exactly."""
    return ras @ (3.0, 5.0, 7.0)


def put_series(folder, heights, tilt=0.0, field=slope, rows=12, columns=10, **elements):
    """Write axial slices at these heights, named in the opposite order."""
    import pydicom

    folder.mkdir(parents=True, exist_ok=True)
    down = np.array([0, np.cos(tilt), -np.sin(tilt)])
    for number, height in enumerate(reversed(heights)):
        origin, (row, column) = np.array([-9, -11, height]), np.indices((rows, columns))[..., None]
        lps = origin + column * np.array([1.5, 0, 0]) + row * 2 * down
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.CTImageStorage
        stored = (field(lps * (-1, -1, 1)) + 1024) * 8
        dataset.set_pixel_data(stored.round().astype(np.uint16), "MONOCHROME2", 16)
        dataset.update(
            {"Modality": "CT", "RescaleSlope": 0.125, "RescaleIntercept": -1024}
            | {"SeriesInstanceUID": "1.2.3", "PatientID": folder.name, "PixelSpacing": [2, 1.5]}
            | {"ImagePositionPatient": origin.tolist()}
            | {"ImageOrientationPatient": [1, 0, 0, *down.round(6).tolist()]}
            | elements
        )
        dataset.save_as(
            folder / f"IM{dataset.SeriesInstanceUID[-1]}{number:03}", enforce_file_format=True
        )


def turned_affine(order, signs, spacing, shape):
    """Return the affine of a grid around the origin, whose axes are in any order and direction."""
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, order] * signs * spacing
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return affine


def organ(ras, centre=(0, 0, 0)):
    """Return a mask with a ball of 5, and a smaller one of 2 on the patient's right of it."""
    apart = (np.linalg.norm(ras - centre - shift, axis=-1) for shift in ((-4, 0, 0), (7, 0, 2)))
    return np.select([next(apart) < 7, next(apart) < 5], [5, 2]).astype(np.uint8)


def hounsfield(ras, centre=(0, 0, 0)):
    values = np.array([0, 0, 200, 0, 0, 100])[organ(ras, centre)]
    return np.where(ras[..., 1] > 12, -1000, values)


GRIDS = {
    "east": ([0, 1, 2], (1, 1, 1), (2, 2, 2), (16, 16, 12)),
    "north": ([0, 1, 2], (-1, -1, 1), (2, 2, 2), (17, 16, 12)),
    "west": ([1, 0, 2], (1, -1, 1), (2, 2, 2), (16, 16, 12)),
    "zoo": ([2, 0, 1], (-1, 1, -1), (3, 1.3, 1.3), (8, 24, 24)),
}


def write_scans(root, count=16):
    """Write CT in the Decathlon's layout, for domains whose scanners lay their voxels out apart."""
    rng = np.random.default_rng(0)
    for domain, grid in GRIDS.items():
        ras = places(grid[-1], affine := turned_affine(*grid))
        for index in range(4 if domain == "zoo" else count):
            centre = rng.uniform(-3, 3, 3)
            values = hounsfield(ras, centre) + rng.normal(0, 15, grid[-1])
            put_nifti(
                root / domain / f"imagesTr/ct_{index}.nii.gz", values.astype(np.int16), affine
            )
            put_nifti(root / domain / f"labelsTr/ct_{index}.nii.gz", organ(ras, centre), affine)
    labels = {"0": "background", "2": "tumour", "5": "Liver"}
    (root / "dataset.json").write_text(json.dumps({"modality": {"0": "CT"}, "labels": labels}))
    return root


WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "monai", "fedwild", "fedwild_cli", "onnx", "scipy"]))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_exported(export, *arguments):
    """Run an export's `predict.py` as on a machine that has only what it asks for."""
    words = [sys.executable, "-c", WITHOUT_TORCH, export / "predict.py", *arguments]
    return subprocess.run(words, cwd=export, capture_output=True, text=True, check=False)
