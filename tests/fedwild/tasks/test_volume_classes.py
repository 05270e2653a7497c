"""The classification of volumes: layouts, fitting scans into the patch, a run, and its export."""

import json
import shutil
from itertools import product

import nibabel
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import fedwild
from fedwild.data.options import DataOptions
from fedwild.data.volumes.geometry import Grid, Volume
from fedwild.data.volumes.scan import Scan
from fedwild.data.volumes.statistics import VolumeStatistics, Window
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config, overrides_for
from fedwild.planning.rules import SiteStatistics
from fedwild.planning.volumes import plan_volumes
from fedwild.runs.volume_inputs import find_cases
from fedwild.tasks.recognition import task_of
from fedwild.tasks.volume_classes.options import VolumeClassOptions
from fedwild.tasks.volume_classes.reader import LabelledVolumes
from fedwild.tasks.volumes import fitting, reduction
from server_app.launching import config_for
from tests.generated_volumes import (
    GRIDS,
    hounsfield,
    places,
    put_nifti,
    put_series,
    run_exported,
    slope,
    turned_affine,
)

AS_IT_IS = Window(low=-2000, high=2000, mean=0, deviation=1)


def put_all(root, names):
    for seed, name in enumerate(names.split()):
        put_nifti(root / f"{name}.nii.gz", np.random.default_rng(seed).normal(size=(4, 5, 6)))
    return root


def listed(source):
    """Return each case's domain, label and number of files, by its path."""
    domains = LabelledVolumes().list(source, source).domains.values()
    return {e.path: (own.name, e.label, len(e.companions)) for own in domains for e in own.entries}


def recognised(source):
    return task_of(str(source), DataOptions())


@pytest.mark.parametrize(
    ("names", "task"),
    [
        ("ill/a well/b", "classification3d"),
        ("x/train/ill/a x/train/well/b x/test/ill/c", "classification3d"),
        ("imagesTr/a labelsTr/a", "segmentation3d"),
        ("imagesTr/a imagesTs/b", "segmentation3d"),
        (" ".join(f"p{n}/t1 p{n}/seg" for n in range(11)), "segmentation3d"),
    ],
    ids=["classes", "splits", "masks", "unlabelled", "a folder for each patient"],
)
def test_the_layout_chooses_the_task(tmp_path, names, task):
    assert recognised(put_all(tmp_path, names)) == task
    assert config_for([f"data.path={tmp_path}", f"{task}.patch=[8,8,8]"]).task == task


@pytest.mark.parametrize(
    ("names", "files"),
    [
        ("a_0000 a_0001 b_0000 b_0001 b_seg", [2, 2]),
        ("scan_0000 scan_0001 scan_0002", [1, 1, 1]),
        ("a a_mask b", [1, 1]),
    ],
)
def test_modalities_are_joined_but_numbered_scans_and_masks_are_not(tmp_path, names, files):
    for label in ("ill", "well"):
        put_all(tmp_path / "data" / label, names)
    expected = [("data", label, count) for label in ("ill", "well") for count in files]
    assert sorted(listed(tmp_path / "data").values()) == expected


def test_numbered_files_with_a_fourth_axis_are_predicted_one_by_one(tmp_path):
    put_all(tmp_path, "a_0000 a_0001 scan_0001 scan_0002")
    assert [len(each.case.sources) for each in find_cases([tmp_path], 2)] == [2, 1, 1]


def test_series_in_class_folders_are_volumes_only_when_asked(tmp_path, command):
    for number, name in enumerate(["x/ill/a", "x/well/b", "y/ill/c", "y/well/d"]):
        put_series(tmp_path / "data" / name, [0, 2, 4], rows=8 + number)
    archive = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "data")
    assert recognised(archive) == "classification"
    assert "task=classification3d reads the folder" in "".join(command("inspect", archive)[1:])

    put_all(tmp_path / "data", "x/ill/e")
    found = listed(tmp_path / "data")
    assert (len(found), found["x/ill/e.nii.gz"]) == (5, ("x", "ill", 1))
    assert found["y/well/d"] == ("y", "well", 3)
    sheet = tmp_path / "sheet.png"
    code, said, _ = command(
        "inspect", archive, "--task", "classification3d", "--json", "--sheet", sheet
    )
    assert (code, json.loads(said)["domains"]["y"]["per_class"]) == (0, {"ill": 1, "well": 1})
    assert sheet.exists()


def test_a_manifest_names_files_series_and_cases_of_several_files(tmp_path):
    put_all(tmp_path / "scans", "a_0000 a_0001 b_0000 b_0001 c_0000 c_0001")
    put_series(tmp_path / "scans/1.2.840", [0, 2, 4])
    (table := tmp_path / "tables/rows.csv").parent.mkdir()
    rows = ["a_0000.nii.gz,ill,x,1", "a_0001.nii.gz,ill,x,1", "b,well,x,2", "1.2.840,ill,y,3"]
    text = "path,label,domain,group\n" + "".join(f"../scans/{row}\n" for row in rows)
    table.write_text(text)
    assert recognised(table) == "classification3d"
    assert [*listed(table).values()] == [("x", "ill", 2), ("x", "well", 2), ("y", "ill", 3)]

    table.write_text(text.replace("a_0001.nii.gz,ill", "a_0001.nii.gz,well"))
    with pytest.raises(InputError, match="modalities of one scan, but have different labels"):
        listed(table)


def test_a_table_beside_class_folders_gives_the_patients(tmp_path):
    put_all(tmp_path, "ill/a ill/b well/c")
    (tmp_path / "groups.csv").write_text("image,patient_id\na,7\nb,8\nc,7\n")
    [domain] = LabelledVolumes().list(tmp_path, tmp_path).domains.values()
    assert [entry.group for entry in domain.entries] == ["7", "8", "7"]


@pytest.mark.parametrize("own", [[], ["classification3d.patch=[32,32,16]"]])
def test_the_planned_patch_holds_the_median_scan_and_thick_slices_stay(own):
    scans = VolumeStatistics(30, (0.7, 0.7, 9), (360, 360, 100), ("",), (None,))
    asked = compose_config(["task=classification3d", "data.path=x", *own])
    config = plan_volumes(asked, [SiteStatistics(30, None, scans=scans)]).config
    options = config.task_options
    reach = np.multiply(options.patch, options.spacing) / scans.extent
    assert (options.spacing[2], 1.19 < reach.min() < 1.3) == (9, True)
    assert np.prod(options.patch) < 1.3 * 64**3
    assert compose_config(overrides_for(config)) == config


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.5, 1.6, 0.25)])
@pytest.mark.parametrize("kept", [2**22, 20_000])
def test_a_fitted_scan_has_each_value_at_its_place_in_the_patient(spacing, kept, monkeypatch):
    monkeypatch.setattr(reduction, "MOST_KEPT_VOXELS", kept)
    shape = np.rint(np.divide((24, 16, 20), spacing)).astype(int).tolist()
    affine = turned_affine([2, 0, 1], (-1, 1, -1), spacing, shape)
    scan = reduction.reduced(Scan.of(Volume([slope(places(shape, affine))], Grid(shape, affine))))
    options = VolumeClassOptions(spacing=(1, 1, 2), patch=(24, 24, 16), windows=(AS_IT_IS,))
    [patch] = fitting.fitted(scan, options).numpy()
    expected = slope(places(patch.shape, turned_affine([0, 1, 2], 1, (1, 1, 2), patch.shape)))
    inside = np.s_[5:19, 3:21, 3:13]
    assert scan.voxels.size <= kept
    assert patch[inside] == pytest.approx(expected[inside], abs=0.2)
    assert not patch[:4].any()


def test_one_bright_voxel_in_the_corner_of_a_large_scan_still_reaches_the_network():
    values = np.ones((64, 64, 16))
    values[0, 63, 0] = 1025
    scan = Scan.of(Volume([values], Grid(values.shape, np.eye(4))))
    options = VolumeClassOptions(spacing=(2, 2, 1), patch=(8, 8, 16), windows=(AS_IT_IS,))
    assert float(fitting.fitted(scan, options)[0, 0, 7, 0]) == pytest.approx(1 + 1024 / 64, 0.01)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """CT, in which the ill have the brighter of the two balls."""
    root, rng = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    for domain in ("east", "west", "zoo"):
        ras = places(GRIDS[domain][-1], affine := turned_affine(*GRIDS[domain]))
        for index in range(10 if domain == "zoo" else 50):
            label, values = ["ill", "well"][index % 2], hounsfield(ras, rng.uniform(-3, 3, 3))
            values = np.where((values == 200) & (label == "well"), 0, values)
            values = (values + rng.normal(0, 15, values.shape)).astype(np.int16)
            put_nifti(root / domain / label / f"ct_{index}.nii.gz", values, affine)
    (root / "dataset.json").write_text(json.dumps({"modality": {"0": "CT"}}))
    return root


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    from fedwild_cli.launch.simulation import simulate_into
    from server_app.launching import config_for

    settings = [f"data.path={scans}", "data.holdout=zoo", "rounds=3", "workers=1"]
    settings += ["data.calibration_share=0.3", "data.test_share=0.1"]
    return simulate_into(tmp_path_factory.mktemp("run"), config_for(settings), resume=False)


def test_a_federation_classifies_the_scans_of_a_scanner_that_it_has_not_seen(run, scans, command):
    summary, found = run.summary(), fedwild.load(run.path).predict(scans / "zoo")
    truths = [each["path"].split("/")[-2] for each in found]
    expected = balanced_accuracy_score(truths, [each["label"] for each in found])
    scored = json.loads(command("evaluate", run.path, scans / "zoo", "--json")[1])
    assert expected >= 0.9
    for score in (summary["domains"]["zoo"], scored):
        assert score["metrics"]["balanced_accuracy"] == pytest.approx(expected)
    [window] = summary["plan"]["classification3d.windows"]["value"]
    values = np.stack([nibabel.load(each).dataobj for each in scans.glob("east/*/*")])
    assert window["mean"] == pytest.approx(values[values > -900].mean(), abs=6)
    assert (window["low"], window["high"]) == (-1000, 1000)
    assert "fingerprint" in summary["privacy"]["not_covered_by_dp"]
    assert not [file for file in run.path.glob("*.*") if b"ct_1.nii" in file.read_bytes()]


def test_noise_is_flagged_and_a_damaged_scan_is_named(run, scans, tmp_path, command):
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(0, 300, (30, 16, 12))
        put_nifti(tmp_path / f"odd/{seed}.nii", noise, np.diag([2, 2, 2, 1]))
    (tmp_path / "odd/cut.nii").write_bytes(b"not a scan")
    code, said, errors = command(
        "predict", run.path, tmp_path / "odd", "--format", "jsonl", "--out", tmp_path / "out"
    )
    assert [json.loads(line)["is_ood"] for line in said.splitlines()] == [True] * 3
    assert (code, "cut.nii: not NIfTI" in errors, "shrunk to fit" in errors) == (2, True, True)
    assert len([*tmp_path.glob("out/pictures/*/*.png")]) == 3
    said = command("evaluate", run.path, scans / "east", "--ood", tmp_path / "odd", "--json")[1]
    assert json.loads(said)["ood"]["mahalanobis"]["auroc"] == 1


@pytest.mark.parametrize("change", ["none", "noise", "classes"])
def test_the_monitor_tells_new_scans_from_new_meanings(run, tmp_path, command, change):
    ras = places(GRIDS["zoo"][-1], affine := turned_affine(*GRIDS["zoo"]))
    rng = np.random.default_rng(1)
    for name, index in product(("old", "new"), range(40)):
        values, now = hounsfield(ras, rng.uniform(-3, 3, 3)), change * (name == "new")
        values = np.where((values == 200) & bool(index % 2), 0, values)
        label = "" if now == "noise" else ["ill", "well"][(index + (now == "classes")) % 2]
        values = values + rng.normal(0, 150 if now == "noise" else 15, values.shape)
        put_nifti(tmp_path / name / label / f"{index}.nii", values.astype(np.int16), affine)
    own = ["--reference", tmp_path / "old", "--state", tmp_path / "state", "--window=40", "--json"]
    code, printed, errors = command("monitor", run.path, tmp_path / "new", *own)
    assert code == 0, errors
    found = json.loads(printed)
    assert (found["input_shift"], found["concept_drift"]) == (
        change == "noise",
        change == "classes",
    )
    assert found["images"]["new_labelled"] == 40 * (change != "noise")


def test_the_export_alone_gives_what_predict_gives(run, scans, tmp_path, command, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(reduction, "MOST_KEPT_VOXELS", 4000)
    code, _, said = command("export", run.path, "--out", tmp_path / "export")
    assert code == 0, said
    noise = np.random.default_rng(0).normal(0, 300, (30, 47, 12))
    put_nifti(tmp_path / "odd.nii", noise, np.diag([-2, 0.6, 2, 1]), nibabel.Nifti2Image)
    paths = [scans / "zoo", scans / "east/ill/ct_0.nii.gz", tmp_path / "odd.nii"]

    alone = run_exported(tmp_path / "export", *paths)
    assert alone.returncode == 0, alone.stderr
    found = [*map(json.loads, alone.stdout.splitlines())]
    for got, wanted in zip(found, fedwild.load(run.path).predict(paths), strict=True):
        for key in ("probabilities", "ood_score"):
            assert got.pop(key) == pytest.approx(wanted.pop(key), abs=1e-3)
        assert got == wanted
    assert {each["is_ood"] for each in found} == {True, False}
    assert "not differentially private" in (tmp_path / "export/MODEL_CARD.md").read_text()


@pytest.mark.parametrize("override", ["recipe=private", "methods=[foogd]"])
def test_what_does_not_work_on_volumes_is_refused(override):
    with pytest.raises(InputError, match="does not suit task=classification3d"):
        compose_config(["task=classification3d", override])
