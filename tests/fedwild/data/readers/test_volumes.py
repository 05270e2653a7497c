"""NIfTI files and DICOM series, alone and in the Decathlon's and nnU-Net's layouts."""

import gzip
import json
import shutil
import zipfile

import nibabel
import numpy as np
import psutil
import pytest

from fedwild.data.files import Folder, Unreadable, open_files
from fedwild.data.options import DataOptions
from fedwild.data.survey import survey
from fedwild.data.volumes.cases import Source, sources_among
from fedwild.data.volumes.scan import Scan
from fedwild.errors import InputError
from fedwild.tasks.recognition import task_of
from fedwild.tasks.volumes.reader import Volumes
from tests.generated_volumes import TILT, places, put_nifti, put_series, slope, turned_affine

SHAPE = (6, 7, 8)
MASK = (np.indices(SHAPE)[0] > 3).astype(np.uint8)


def noise(seed, shape=SHAPE):
    return np.random.default_rng(seed).normal(100, 20, shape).astype(np.float32)


def put_case(root, name="a", seed=0, mask=MASK, affine=None):
    put_nifti(root / f"imagesTr/{name}.nii.gz", noise(seed))
    put_nifti(root / f"labelsTr/{name}.nii.gz", mask, affine)


def surveyed(root):
    return survey(root, DataOptions(), Volumes())


def only_scan(root):
    [images] = surveyed(root).domains
    return Scan.cached(images.annotations(0)), images.classes


def values_of(scan):
    return scan.voxels * scan.moments[:, 1, None, None, None] + scan.moments[:, 0, None, None, None]


def series_in(folder):
    files = Folder(folder)
    [source] = sources_among(files, files.walk())
    return source.read(files)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("order", "signs"), [([0, 1, 2], (-1, -1, 1)), ([2, 0, 1], (1, -1, -1))])
def test_a_scan_and_its_mask_are_upright_however_each_is_stored(tmp_path, order, signs, kind):
    image = kind(noise(0), turned_affine(order, signs, (1, 2, 3), SHAPE))
    upright = nibabel.as_closest_canonical(image)
    put_nifti(tmp_path / "imagesTr/a.nii", noise(0), image.affine, kind)
    put_nifti(tmp_path / "labelsTr/a_seg.NII.GZ", (upright.get_fdata() > 100) * 7.0, upright.affine)

    scan, classes = only_scan(tmp_path)
    assert values_of(scan)[0] == pytest.approx(upright.get_fdata(), abs=0.1)
    assert scan.spacing.tolist() == list(upright.header.get_zooms())
    assert (np.array(classes)[scan.labels()] == "7").tolist() == (
        upright.get_fdata() > 100
    ).tolist()


def test_a_headers_scale_and_units_apply(tmp_path):
    image = nibabel.Nifti1Image(noise(0), np.diag([0.002, 0.002, 0.002, 1]), dtype=">i2")
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    volume = Source("a.nii").read(Folder(tmp_path))
    assert volume.channels[0] == pytest.approx(noise(0), abs=0.01)
    assert volume.grid.spacing == pytest.approx(2)


@pytest.mark.parametrize("layout", ["nnunet", "decathlon"])
def test_modalities_keep_their_order(tmp_path, layout):
    both = [noise(0), noise(1) * 50]
    if layout == "nnunet":
        about = {"channel_names": {"1": "CT", "0": "T2"}, "labels": {"background": 0, "gland": 1}}
        for index, values in enumerate(both):
            put_nifti(tmp_path / f"imagesTr/p_0003_{index:04}.nii.gz", values)
    else:
        about = {"modality": {"0": "T2", "1": "CT"}, "labels": {"0": "clear", "1": "gland"}}
        put_nifti(tmp_path / "imagesTr/p_0003.nii.gz", np.stack(both, axis=-1))
    put_nifti(tmp_path / "labelsTr/p_0003.nii.gz", MASK)
    put_nifti(tmp_path / "imagesTs/q.nii.gz", noise(2))
    (tmp_path / "dataset.json").write_text(json.dumps(about))

    scan, classes = only_scan(tmp_path)
    assert values_of(scan) == pytest.approx(np.array(both), rel=1e-3)
    assert (scan.is_ct.tolist(), classes) == ([False, True], ["background", "gland"])
    assert (len(surveyed(tmp_path).domains[0]), surveyed(tmp_path).problems) == (1, [])


def test_domains_splits_and_patients_are_found_in_a_zip(tmp_path, command):
    root = tmp_path / "data"
    for seed, (domain, name) in enumerate([("a", "x"), ("a", "y"), ("b", "x")]):
        put_case(root / domain, name, seed)
    put_nifti(root / "b/imagesTs/z.nii.gz", noise(5))
    put_nifti(root / "b/labelsTs/z.nii.gz", MASK)
    (root / "a/groups.csv").write_text("image,patient\nx.nii.gz,p1\ny,p1\n")
    code, said, _ = command("inspect", shutil.make_archive(root, "zip", tmp_path, "data"), "--json")

    found = json.loads(said)
    assert (code, found["task"], found["problems"]) == (0, "segmentation3d", [])
    assert [(each["n"], each["splits"]) for each in found["domains"].values()] == [
        (2, {}),
        (2, {"test": 1}),
    ]
    assert found["domains"]["a"]["voxel_shares"] == pytest.approx(
        {"1": 1 / 3, "background": 2 / 3}, 1e-4
    )
    assert list(found["grouping"]["a"].values()) == [{"images": 2, "groups": 1}]


@pytest.mark.parametrize(
    ("mask", "affine", "problem"),
    [
        (MASK, np.diag([1, 1, 2, 1]), "it lies in another place"),
        (MASK, np.diag([-1, 1, 1, 1]), "it lies in another place"),
        (MASK[:5], None, "it lies on 5 x 7 x 8 voxels"),
        (MASK * 0.5, None, "not whole numbers"),
        (MASK * 3, None, "no class has the value 3"),
        (MASK * -1.0, None, "no class has the value -1"),
        (np.stack([MASK, MASK], -1), None, "a fourth axis"),
    ],
)
def test_a_mask_that_does_not_fit_is_named(tmp_path, mask, affine, problem):
    put_case(tmp_path, "good", 1)
    put_case(tmp_path, "bad", 2, mask, affine)
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "organ": 1}}')
    [(path, why)] = surveyed(tmp_path).problems
    assert path == "imagesTr/bad.nii.gz"
    assert problem in why


def test_damaged_and_lone_files_are_named(tmp_path):
    for seed, name in enumerate(["good", "cut", "flipped", "text", "flat", "holes"]):
        put_case(tmp_path, name, seed)
    images = tmp_path / "imagesTr"
    whole = gzip.compress(gzip.decompress((images / "cut.nii.gz").read_bytes()), 0)
    (images / "cut.nii.gz").write_bytes(whole[:900])
    (images / "flipped.nii.gz").write_bytes(whole[:900] + bytes([whole[900] ^ 1]) + whole[901:])
    (images / "text.nii.gz").write_text("voxels")
    put_nifti(images / "flat.nii.gz", noise(0)[..., :1])
    put_nifti(images / "holes.nii.gz", np.where(MASK, np.nan, noise(9)))
    put_nifti(images / "lone.nii.gz", noise(7))
    (images / "other.nrrd").write_text("NRRD0004")
    put_nifti(tmp_path / "labelsTr/other.nii.gz", MASK)

    problems = {path.split("/")[1].split(".")[0]: why for path, why in surveyed(tmp_path).problems}
    expected = {"cut": "NIfTI", "flipped": "CRC", "text": "not NIfTI", "flat": "no volume"}
    expected |= {"holes": "112 voxels without a finite", "lone": "no mask", "other": "convert it"}
    assert {name: part for name, part in expected.items() if part in problems.pop(name)} == expected
    assert not problems


def test_a_missing_modality_does_not_shift_the_others(tmp_path):
    for seed, name in enumerate(["a_0000", "a_0001", "b_0000", "b_0001", "c_0001", "d_0000"]):
        put_nifti(tmp_path / f"imagesTr/{name}.nii.gz", noise(seed))
        put_nifti(tmp_path / f"labelsTr/{name[0]}.nii.gz", MASK)
    assert sorted(why for _, why in surveyed(tmp_path).problems) == [
        "it has 1 modality, and should have 2",
        "the modality c_0000 is missing",
    ]


def test_domains_with_modalities_in_another_order_are_refused(tmp_path):
    for domain, names in {"a": ["T1", "T2"], "b": ["t2", "t1"]}.items():
        put_case(tmp_path / domain)
        about = {"modality": dict(enumerate(names))}
        (tmp_path / domain / "dataset.json").write_text(json.dumps(about))
    with pytest.raises(InputError, match="the order of their modalities"):
        surveyed(tmp_path)


@pytest.mark.parametrize(
    ("heights", "tilt", "named"),
    [
        ([0, 3, 6, 9, 12], 0, []),
        ([0, 2, 4, 8, 12], 0, ["uneven slice steps (2, 4 mm)"]),
        ([0, 3, 6, 9, 12], TILT, ["gantry tilt of 20.0 degrees"]),
        (
            [0, 2, 4, 5, 12],
            -TILT,
            ["gantry tilt of 20.0 degrees", "uneven slice steps (1, 2, 7 mm)"],
        ),
    ],
)
def test_each_voxel_of_a_series_has_the_value_of_its_place(tmp_path, heights, tilt, named):
    put_series(tmp_path, heights, tilt)
    put_series(tmp_path, [50], ImageType=["ORIGINAL", "LOCALIZER"], SeriesInstanceUID="1.2.4")
    volume = series_in(tmp_path)
    grid = volume.grid.straight
    values = volume.grid.resampled(volume.channels[0], grid, are_labels=False)
    whole = volume.grid.resampled(np.indices(volume.grid.shape)[1] % 11 > 0, grid, are_labels=True)
    whole &= np.roll(whole, 1, axis=1) & np.roll(whole, -1, axis=1)

    assert volume.grid.irregularities() == named
    assert whole.mean() > 0.4
    assert values[whole] == pytest.approx(slope(places(grid.shape, grid.affine))[whole], abs=0.2)
    axes = grid.affine[:3, :3] / grid.spacing
    assert axes.T @ axes == pytest.approx(np.eye(3), abs=1e-5)


@pytest.mark.parametrize(
    ("heights", "elements", "problem"),
    [
        ([20], {"SeriesInstanceUID": "1.2.4"}, "2 series in one folder"),
        ([0, 2, 2, 4, 6], {}, "several slices lie in one place"),
        ([0, 2, 4, 6, 30], {}, "slices are missing: a gap of 24 mm"),
        ([9], {"PixelSpacing": [1, 1]}, "differ in size or direction"),
        ([9], {"NumberOfFrames": 2}, "multi-frame"),
    ],
)
def test_slices_that_make_no_volume_are_refused(tmp_path, heights, elements, problem):
    put_series(tmp_path, [0, 2, 4, 6])
    put_series(tmp_path, heights, **elements)
    with pytest.raises(Unreadable, match=problem):
        series_in(tmp_path).grid.irregularities()


def test_a_converters_mask_fits_its_tilted_series(tmp_path):
    put_series(tmp_path / "imagesTr/head", [0, 2, 4, 6, 10], TILT)
    volume = series_in(tmp_path / "imagesTr/head")
    mask = nibabel.Nifti1Image((volume.channels[0] > 40).astype(np.uint8), volume.grid.affine)
    (tmp_path / "labelsTr").mkdir()
    nibabel.save(mask.as_reoriented([[0, 1], [1, -1], [2, 1]]), tmp_path / "labelsTr/head.nii.gz")

    scan, classes = only_scan(tmp_path)
    inside = values_of(scan)[0][scan.labels() == classes.index("1")]
    assert task_of(str(tmp_path), DataOptions()) == "segmentation3d"
    assert np.quantile(inside, 0.1) > 35


def test_one_series_is_a_volume_and_slices_in_class_folders_stay_images(tmp_path):
    put_series(tmp_path / "healthy", [0, 2, 4, 6])
    assert task_of(str(tmp_path), DataOptions()) == "segmentation3d"
    put_series(tmp_path / "ill", [1, 3, 5, 7])
    assert task_of(str(tmp_path), DataOptions()) == "classification"


def test_volumes_with_neither_masks_nor_classes_are_refused(tmp_path, command):
    for seed, name in enumerate(["imagesTr/a", "imagesTs/b"]):
        put_nifti(tmp_path / f"data/{name}.nii.gz", noise(seed))
    code, _, said = command("run", f"data.path={tmp_path / 'data'}", "--out", tmp_path / "run")
    assert code == 2
    assert "need masks, or else class folders" in said


@pytest.mark.skipif(not psutil.LINUX, reason="Other systems count mapped files differently.")
def test_scans_that_were_read_do_not_stay_in_memory(tmp_path):
    for index in range(6):
        put_nifti(tmp_path / f"{index}.nii", np.full((128, 128, 128), index, np.uint8))
    [images] = surveyed(tmp_path).domains
    held = []
    for index in range(6):
        Scan.cached(images.annotations(index)).voxels.view(np.uint16).max()
        held.append(psutil.Process().memory_info().rss)
    assert held[-1] - held[0] < 2 * 2 * 128**3


@pytest.mark.real_data
def test_a_real_series_agrees_with_its_conversion(real_data, tmp_path, command):
    with zipfile.ZipFile(path := real_data / "dicom_ct.zip") as archive:
        reference = nibabel.load(archive.extract("reference/head.nii.gz", tmp_path))
        archive.extractall(tmp_path, [n for n in archive.namelist() if n.startswith("dicom/")])
    files = open_files(path)
    volume = sources_among(files, files.walk())[0].read(files)
    flipped = reference.as_reoriented([[0, 1], [1, -1], [2, 1]])

    assert np.array_equal(volume.channels[0], flipped.dataobj)
    first = [places((512, 512, 1), each.affine) for each in (volume.grid, flipped)]
    assert abs(first[0] - first[1]).max() < 0.01
    found = json.loads(command("inspect", tmp_path / "dicom", "--json")[1])
    assert found["domains"]["dicom"]["n"] == 1
    assert (
        "18.5 degrees and uneven slice steps (1.14, 4.22, 7.38 mm)"
        in found["problems"][0]["problem"]
    )
