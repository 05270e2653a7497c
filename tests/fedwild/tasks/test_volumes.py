"""Planning, patches, sliding windows and scores of volumes, and a whole federation on them."""

import csv
import json
from dataclasses import replace
from itertools import product

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fedwild
from fedwild.data.volumes.geometry import Grid, Volume
from fedwild.data.volumes.scan import Scan
from fedwild.data.volumes.statistics import VolumeStatistics, Window
from fedwild.errors import InputError
from fedwild.installation import ROOT
from fedwild.planning.compose import compose_config, overrides_for
from fedwild.planning.draft import SiteStatistics
from fedwild.planning.volumes import plan_volumes
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.maps.mask_scores import surfaces
from fedwild.tasks.volumes import sliding_windows
from fedwild.tasks.volumes.options import VolumeOptions
from fedwild.tasks.volumes.patches import random_patch
from fedwild.training.task import load_task
from fedwild.trust.risk import THRESHOLDS
from models.architectures.unet3d import levels
from models.network import Forward
from tests.generated_volumes import (
    TILT,
    hounsfield,
    organ,
    places,
    put_nifti,
    put_series,
    run_exported,
    turned_affine,
    write_scans,
)

AS_IT_IS = Window(low=-2000, high=2000, mean=0, deviation=1)


def site(spacing, extent, volumes=30, window=None, has_gpu=False, names=("",)):
    scans = VolumeStatistics(volumes, spacing, extent, names, (window,) * len(names))
    return SiteStatistics(volumes, None, has_gpu=has_gpu, scans=scans, mask_values=(("liver", 1),))


def planned(sites, *overrides):
    return plan_volumes(compose_config(["task=segmentation3d", "data.path=x", *overrides]), sites)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def test_the_plan_takes_the_spacing_of_the_median_scan():
    sites = [
        site((size,) * 3, (40, 50, 60), count) for size, count in [(0.5, 10), (2, 10), (1, 25)]
    ]
    options = planned(sites).config.task_options
    assert (options.spacing, options.patch, options.windows) == ((1, 1, 1), (40, 48, 64), (None,))


@pytest.mark.parametrize(("has_gpu", "voxels"), [(False, 64**3), (True, 128**3)])
def test_large_scans_are_coarsened_for_the_device_but_thick_slices_stay(has_gpu, voxels):
    options = planned([site((0.4, 0.4, 5), (400, 400, 400), has_gpu=has_gpu)]).config.task_options
    assert options.spacing[2] == 5
    assert 7 * voxels < np.prod(400 / np.array(options.spacing)) < 8.1 * voxels
    assert voxels / 2 < np.prod(options.patch) <= voxels


def test_ct_has_the_window_of_the_pooled_values_unless_a_site_has_none():
    values = [np.repeat([0, 100], 5), np.repeat([150, 250], 15)]
    windows = [Window(low=e.min(), high=e.max(), mean=e.mean(), deviation=e.std()) for e in values]
    sites = [site((1, 1, 1), (50, 50, 50), len(e), w) for e, w in zip(values, windows, strict=True)]
    pooled, [window] = np.concatenate(values), planned(sites).config.task_options.windows
    assert list(dict(window).values()) == pytest.approx(
        [0, 250, pooled.mean(), pooled.std()], abs=1
    )
    assert planned([*sites, site((1, 1, 1), (50, 50, 50))]).config.task_options.windows == (None,)


def test_the_plan_goes_around_overrides_under_any_recipe():
    own = "segmentation3d.spacing=[2,2,2]", "recipe=fedavg"
    plan = planned([site((1, 1, 1), (64, 64, 32), window=AS_IT_IS)], *own)
    assert plan.config.task_options.patch == (32, 32, 16)
    assert "group_dro" not in plan.config.methods
    assert plan.choices["segmentation3d.spacing"]["reason"] == "You set it."
    assert compose_config(overrides_for(plan.config)) == plan.config


def test_sites_whose_modalities_are_in_another_order_are_refused():
    sites = [site((1, 1, 1), (50, 50, 50), names=names) for names in ("ab", "ba")]
    with pytest.raises(InputError, match="order of their modalities"):
        planned(sites)


@pytest.mark.parametrize("override", ["recipe=private", "methods=[dapperfl]", "methods=[foogd]"])
def test_what_does_not_work_on_volumes_is_refused(override):
    with pytest.raises(InputError, match="does not suit task=segmentation3d"):
        compose_config(["task=segmentation3d", override])


def test_a_thick_axis_is_neither_convolved_nor_halved_until_the_others_are_as_coarse():
    kernels, strides = zip(*levels((32, 32, 16), (1, 1, 4)), strict=True)
    assert kernels == ([3, 3, 1], [3, 3, 3], [3, 3, 3], [3, 3, 3], [3, 3, 3])
    assert strides == ([1, 1, 1], [2, 2, 1], [2, 2, 1], [2, 2, 2], [1, 1, 2])


@pytest.fixture(scope="module")
def scan():
    affine = turned_affine([0, 1, 2], (1, 1, 1), (0.7, 0.9, 1.1), shape := (60, 30, 24))
    ras = places(shape, affine)
    own = Scan.of(Volume([hounsfield(ras).clip(0)], Grid(shape, affine)))
    return own.with_mask((hounsfield(ras).clip(0) // 100).astype(np.uint8), 3)


def test_a_patchs_classes_stay_on_its_values_at_the_runs_spacing(scan, monkeypatch):
    monkeypatch.setattr("fedwild.tasks.volumes.patches.RESTYLED", 0)
    options = VolumeOptions(spacing=(1.5, 1.5, 1.5), patch=(32, 24, 24), windows=(AS_IT_IS,))
    rng, sizes = np.random.default_rng(0), []
    for _ in range(12):
        values, labels = random_patch(scan, options, rng)
        assert dice((values[0] > 50).numpy(), (labels > 0).numpy()) > 0.93
        assert (labels == -1).any()
        sizes.append(int((labels == 2).sum()) * 1.5**3)
    assert np.median(sizes) == pytest.approx(4 / 3 * np.pi * 5**3, rel=0.12)


class Threshold(nn.Conv3d):
    def forward(self, patches):
        return Forward(None, torch.cat([patches * 0, patches - 50], dim=1), None)


@pytest.mark.parametrize("most", [2**28, 50_000])
def test_windows_and_slabs_put_every_answer_back_in_its_place(scan, most, monkeypatch):
    monkeypatch.setattr(sliding_windows, "MOST_VALUES", most)
    for spacing, least in ((tuple(scan.spacing), 1), ((1.2, 0.6, 1.5), 0.94)):
        options = VolumeOptions(spacing=spacing, patch=(8, 16, 32), windows=(AS_IT_IS,))
        mask = sliding_windows.segment(Threshold(1, 1, 1), scan, options, torch.zeros(2, 1, 1, 1))
        assert dice(mask > 0, scan.mask > 0) >= least


class Ramps(nn.Conv3d):
    def forward(self, patches):
        return Forward(None, ramps(patches[:, 0]).movedim(0, 1), None)


def ramps(values):
    return torch.stack([values / 40 - 6, values * 0, values / 25 - 8.2])


def test_a_margins_curves_count_what_each_threshold_would_hold(scan):
    config = compose_config(["task=segmentation3d"])
    options = VolumeOptions(spacing=tuple(scan.spacing), patch=(16, 16, 16), windows=(AS_IT_IS,))
    task = replace(load_task(config, ["a", "background", "b"]), options=options)
    noise = np.random.default_rng(0).normal(0, 1, scan.voxels.shape).astype(np.float16)
    own = replace(scan, voxels=scan.voxels + noise, mask_classes=np.array([1, 0, 2], np.int16))
    found = task.segment_widely(model := Ramps(1, 1, 1), own)
    assert np.mean(found.mask == task.segment(model, own)) > 0.9999

    values = torch.from_numpy(own.voxels[0] * own.moments[0, 1] + own.moments[0, 0]).float()
    shares, truth = (ramps(values) + task.prior).softmax(dim=0).numpy(), own.labels()
    held, hits, size = task.curves(own, found).view(3, -1)
    for step in (0, 30, 60, 90):
        is_near = shares[::2].max(axis=0) >= float(THRESHOLDS[step])
        margin = np.where(is_near, 2 * shares[::2].argmax(axis=0), shares.argmax(axis=0))
        expected = np.mean([(margin == each)[truth == each].mean() for each in (0, 2)])
        assert float(held[step]) == pytest.approx(expected, abs=3e-3)
        assert float(size[step]) == pytest.approx((margin != 1).sum(), abs=9)
        assert float(hits[step]) == pytest.approx((margin == truth)[truth != 1].sum(), abs=9)
    assert held[0] > held[90] + 0.2


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_surface_distances_are_monais(scan):
    from monai import metrics

    truth, predicted = scan.mask > 0, np.roll(scan.mask == 1, (2, 1, 6), (0, 1, 2))
    pair = [torch.from_numpy(each)[None, None] for each in (predicted, truth)]
    common = {"include_background": True, "spacing": scan.spacing.tolist()}
    expected = [
        metrics.compute_surface_dice(*pair, [2.0], **common),
        metrics.compute_hausdorff_distance(*pair, percentile=95, **common),
        metrics.compute_average_surface_distance(*pair, symmetric=True, **common),
    ]
    found = surfaces(predicted, truth, scan.spacing)
    assert [found.near / found.voxels, *found[2:]] == pytest.approx([*map(float, expected)], 1e-4)


def test_scores_by_case_leave_only_for_enough_scans_and_are_never_partial(scan):
    task = load_task(compose_config(["task=segmentation3d"]), ["background", "a", "b"])
    case = task.score(scan, np.roll(scan.mask, 2, axis=0), distances=True)
    few, many = (
        task.sendable(task.scores.state_of([case] * count), count, 10) for count in (9, 10)
    )
    assert all(each.equal(each.round()) for each in few.values())
    assert task.metrics(many)["case_dice"] == pytest.approx(case.dice)
    both = task.metrics({name: few[name] + many[name] for name in few})
    assert (both["case_dice"], both["hd95"]) == (None, None)
    assert both["dice"] == pytest.approx(case.dice, abs=2e-3)


def test_one_scans_counts_do_not_give_the_size_of_its_structures(scan):
    task = load_task(compose_config(["task=segmentation3d"]), ["background", "a", "b"])
    case = task.score(scan, np.roll(scan.mask, 2, axis=0), distances=True)
    state = task.scores.state_of([case])
    sizes = ("hits", "false", "missed", "surface", "near")
    small, large = (
        task.sendable(state | {name: state[name] * times for name in sizes}, 1, 10)
        for times in (1, 1.1)
    )
    assert all(small[name][1:].equal(large[name][1:]) for name in sizes)
    assert task.metrics(small)["dice"] == pytest.approx(task.metrics(state)["dice"], abs=2e-3)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    from fedwild_cli.launch.simulation import simulate_into
    from server_app.launching import config_for

    settings = ["data.holdout=zoo", "sites.policy=open", "recipe=secure", "data.sites_per_domain=1"]
    settings += [
        "calibration.miscoverage=0.3",
        "data.val_share=0.2",
        "segmentation3d.patch=[16,16,16]",
        "rounds=3",
        "train.epochs=2",
        "train.lr=0.01",
        "workers=1",
        f"data.path={scans}",
    ]
    return simulate_into(tmp_path_factory.mktemp("run"), config_for(settings), resume=False)


def test_a_federation_learns_for_a_scanner_that_it_has_not_seen(run):
    summary, plan = run.summary(), run.summary()["plan"]
    assert summary["domains"]["zoo"]["metrics"]["dice"] > 0.7
    assert plan["segmentation3d.spacing"]["value"] == [2, 2, 2]
    [window] = plan["segmentation3d.windows"]["value"]
    assert (window["low"], window["mean"], window["high"]) == pytest.approx((60, 150, 240), abs=10)
    assert "fingerprint" in summary["privacy"]["not_covered_by_dp"]
    assert "weights" in summary["privacy"]["masked"]
    assert "worst_cases.png" in run.report_file.read_text()
    assert not [file for file in run.path.glob("*.*") if b"ct_1.nii" in file.read_bytes()]


def test_masks_have_their_inputs_geometry_and_the_scores_that_the_site_has(
    run, scans, tmp_path, command
):
    code, said, _ = command(
        "predict", run.path, scans / "zoo", "--out", tmp_path, "--format", "jsonl"
    )
    with (run.sites_folder / "zoo/cases.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (code, len(said.splitlines()), len(rows)) == (0, 4, 8)
    for row in rows:
        name, value = row["path"].rpartition("/")[2], {"tumour": 2, "Liver": 5}[row["class"]]
        mask, truth = (
            nibabel.load(at / name) for at in (tmp_path / "masks", scans / "zoo/labelsTr")
        )
        assert np.array_equal(mask.affine, truth.affine)
        pair = mask.get_fdata() == value, truth.get_fdata() == value
        assert dice(*pair) == pytest.approx(float(row["dice"]), abs=1e-4)
        assert pair[0].sum() * 3 * 1.3**2 / 1000 == pytest.approx(
            float(row["predicted_ml"]), abs=1e-3
        )
    assert (tmp_path / "classes.txt").read_text() == "0 background\n2 tumour\n5 Liver\n"
    assert Image.open(run.sites_folder / "zoo/worst_cases.png").height > 4 * 200

    scored = json.loads(command("evaluate", run.path, scans / "zoo", "--json")[1])
    assert [each["dice"] for each in scored["domains"]["zoo"]["cases"]] == [
        float(e["dice"]) for e in rows
    ]


def test_strange_scans_are_flagged_and_a_site_saw_the_scores_that_predict_gives(
    run, scans, tmp_path, command
):
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(0, 300, (30, 16, 12))
        put_nifti(tmp_path / f"{seed}.nii", noise, np.diag([2, 2, 2, 1]))
    model, guard = fedwild.load(run.path), run.summary()["guard"]
    assert [each["is_ood"] for each in model.predict(tmp_path)] == [True] * 3
    assert np.mean([each["is_ood"] for each in model.predict(scans / "east")]) < 0.3
    # The site had the masks, which must not have chosen what its detector saw.
    scores = [each["ood_score"] for each in model.predict(scans / "zoo")]
    expected = np.histogram(scores, [-np.inf, *guard["ood_edges"], np.inf])[0]
    assert run.summary()["domains"]["zoo"]["ood_histogram"] == expected.tolist()
    said = command("evaluate", run.path, scans / "zoo", "--ood", tmp_path, "--json")[1]
    assert json.loads(said)["ood"]["mahalanobis"]["auroc"] == 1


@pytest.mark.parametrize("change", ["none", "noise", "masks"])
def test_the_monitor_tells_new_scans_from_new_masks(run, scans, tmp_path, command, change):
    ras = places(shape := (16, 16, 16), affine := turned_affine([0, 1, 2], 1, (2, 2, 2), shape))
    rng, count = np.random.default_rng(1), 40 if change == "noise" else 23
    for name, index in product(("old", "new"), range(count)):
        centre, now = rng.uniform(-3, 3, 3), change * (name == "new")
        values = hounsfield(ras, centre) + rng.normal(0, 150 if now == "noise" else 15, shape)
        put_nifti(tmp_path / name / f"imagesTr/{index}.nii", values.astype(np.int16), affine)
        if change != "noise" and index < 20:
            mask = organ(ras, centre + 9 * (now == "masks"))
            put_nifti(tmp_path / name / f"labelsTr/{index}.nii", mask, affine)
        if now != "none":  # Without it, the values mean what they did in training.
            (tmp_path / name / "dataset.json").write_bytes((scans / "dataset.json").read_bytes())
    own = [
        "--reference",
        tmp_path / "old",
        "--state",
        tmp_path / "state",
        f"--window={count // 20 * 20}",
    ]
    code, printed, errors = command("monitor", run.path, tmp_path / "new", *own, "--json")
    assert code == 0, errors
    found = json.loads(printed)
    assert (found["input_shift"], found["concept_drift"]) == (change == "noise", change == "masks")
    assert found["tests"]["concept"]["windows_tested"] == (change != "noise")
    assert (found["images"]["new"], found["images"]["new_labelled"]) == (count, 20 * (count < 40))


@pytest.mark.parametrize("name", ["monitor", "evaluate", "recalibrate"])
def test_masks_of_values_that_the_model_does_not_know_are_refused(run, tmp_path, command, name):
    put_nifti(tmp_path / "new/imagesTr/a.nii", values := np.arange(9**3.0).reshape(9, 9, 9))
    put_nifti(tmp_path / "new/labelsTr/a.nii", 7 * (values > 99).astype(np.uint8))
    own = {"monitor": ["--site=zoo"], "recalibrate": ["--out", tmp_path / "out"]}.get(name, [])
    code, _, said = command(name, run.path, tmp_path / "new", *own)
    assert (code, "(7) is one of the model's" in said) == (2, True)


def test_the_margin_that_predict_writes_holds_what_the_site_counted(run, scans, tmp_path, command):
    assert command("predict", run.path, scans / "zoo", "--out", tmp_path)[0] == 0
    held = []
    for file in (scans / "zoo/labelsTr").iterdir():
        truth, mask, margin = (
            nibabel.load(at / file.name).get_fdata()
            for at in (file.parent, tmp_path / "masks", tmp_path / "margins")
        )
        assert (margin == mask)[mask > 0].all()
        held += [(margin == value)[truth == value].mean() for value in (2, 5)]
    metrics = run.summary()["domains"]["zoo"]["metrics"]
    assert metrics["margin_recall"] == pytest.approx(np.mean(held))


def test_masks_of_tilted_scans_lie_on_the_organ(run, tmp_path):
    heights = [-8, -6, -4, -2, 0, 2, 4, 7, 10, 13]
    put_series(tmp_path / "series", heights, TILT, lambda ras: hounsfield(ras, (-2, 0, -3)), 14, 16)
    sheared = turned_affine([0, 1, 2], (1, -1, 1), (2, 2, 2), shape := (16, 16, 12))
    sheared[1, 2:] += 0.7, -4
    values = hounsfield(places(shape, sheared), (-2, 0, -3)).astype(np.int16)
    put_nifti(tmp_path / "sheared.nii", values, sheared)

    series, single = fedwild.load(run.path).predict(tmp_path)
    assert single["affine"] == pytest.approx(sheared)
    for each in (series, single):
        assert "gantry tilt" in each["notes"][0]
        truth = organ(places(each["mask"].shape, each["affine"]), (-2, 0, -3))
        assert dice(each["mask"] > 0, truth > 0) > 0.7


def test_the_export_alone_draws_the_masks_that_predict_draws(run, scans, tmp_path, command):
    pytest.importorskip("onnxscript")
    code, _, said = command("export", run.path, "--out", export := tmp_path / "export")
    assert code == 0, said
    put_series(tmp_path / "more/series", [0, 2, 4])
    put_nifti(tmp_path / "more/sheared.nii", np.ones((9, 9, 9)), np.eye(4) + np.eye(4, k=1) / 4)

    alone = run_exported(export, scans / "zoo", tmp_path / "more", "--out", tmp_path / "masks")
    expected = fedwild.load(run.path).predict(scans / "zoo")
    for line, wanted in zip(map(json.loads, alone.stdout.splitlines()), expected, strict=True):
        mask = nibabel.load(line["mask"])
        assert line["path"] == wanted["path"]
        assert np.array_equal(mask.affine, nibabel.load(wanted["path"]).affine)
        assert set(np.unique(mask.dataobj)) == {0, 2, 5}
        assert np.count_nonzero(mask.dataobj != wanted["mask"]) <= 1
        assert line["millilitres"] == pytest.approx(wanted["millilitres"], abs=0.006)
        assert line["ood_score"] == pytest.approx(wanted["ood_score"], abs=1e-3)
        assert np.count_nonzero(nibabel.load(line["margin"]).dataobj != wanted["margin"]) <= 1
        assert line["is_ood"] is wanted["is_ood"] is not None
    assert alone.returncode == 2
    assert ["DICOM is not read" in alone.stderr, "are sheared" in alone.stderr] == [True, True]
    card = (export / "MODEL_CARD.md").read_text()
    assert "Liver (value 5)" in card
    assert f"{run.summary()['domains']['zoo']['metrics']['dice']:.1%}" in card
    assert not [file for file in export.iterdir() if str(ROOT).encode() in file.read_bytes()]


@pytest.mark.parametrize("most", [2**28, 50_000])
def test_the_exports_windows_and_slabs_are_monais(scan, most, monkeypatch):
    """The network's answer depends on the place in the window, so each window must lie alike."""
    example = pytest.importorskip("fedwild_cli.exporting.volume_example")
    monkeypatch.setattr(sliding_windows, "MOST_VALUES", most)
    options = VolumeOptions(spacing=(1.2, 0.6, 1.5), patch=(8, 16, 32), windows=(AS_IT_IS,))
    bumps = 200 * torch.randn(2, *options.patch, generator=torch.Generator().manual_seed(0))
    model = Threshold(1, 1, 1)
    model.register_forward_hook(lambda _, x, out: out._replace(outputs=(out.outputs + bumps) / 50))

    def network(patch):
        return {"logits": model(torch.from_numpy(patch)[None]).outputs[0].numpy()}

    limits = {"most_values": most, "many_patches": sliding_windows.MANY_PATCHES}
    about = {"classes": "ab", "mask_values": [0, 1], "input": options.model_dump() | limits}
    about["guard"] = {"decision": {"margin": (least := float(THRESHOLDS[70]))}}
    found = example.segment(network, scan.voxels, scan.moments.tolist(), scan.spacing, about)
    expected = sliding_windows.segment_widely(model, scan, options, torch.zeros(2, 1, 1, 1), [1])
    assert 0.1 < expected.mask.mean() < expected.margin(least).mean() - 0.01 < 0.9
    assert np.count_nonzero(found != [expected.mask, expected.margin(least)]) <= 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict RUN DATA --explain OUT", "A heatmap explains"),
        ("predict RUN DATA --adapt bn_adapt", "volumes"),
        ("evaluate RUN DATA --corruptions", "are for images"),
        ("evaluate RUN DATA/imagesTr", "have no masks"),
        ("recalibrate RUN DATA --out OUT", "needs 19"),
        ("adapt RUN DATA --out OUT", "has no head"),
    ],
)
def test_other_commands_refuse_volumes(run, scans, tmp_path, command, arguments, cause):
    for word, path in {"RUN": run.path, "DATA": scans / "zoo", "OUT": tmp_path / "out"}.items():
        arguments = arguments.replace(word, str(path))
    code, _, said = command(*arguments.split())
    assert code == 2
    assert cause in said


def test_small_sites_get_a_detector_without_a_margin_and_an_estimate_if_they_ask(scans, tmp_path):
    own = ["segmentation3d.patch=[8,8,8]", "rounds=1", "train.epochs=1", "data.val_share=0.05"]
    own += ["data.test_share=0.05", "data.holdout=zoo", "methods=[refits]", "workers=1"]
    summary = fedwild.run(f"data.path={scans}", *own, out=tmp_path / "run").summary
    trained_on = sum(site["train_images"] for site in summary["sites"].values())
    assert summary["guard"]["calibration_images"] == trained_on
    assert "decision" not in summary["guard"]
    # So few scans release their mean, and no direction that would point at one of them.
    factor = TrainedModel.load(RunFolder(tmp_path / "run")).guard["gaussians"]["cholesky"]
    assert torch.allclose(factor, factor[0, 0] * torch.eye(len(factor), dtype=factor.dtype))
    assert summary["new_site"]["sites"].keys() == summary["domains"].keys() - {"zoo"}


def test_deployed_sites_are_planned_for_from_what_their_policies_let_out(
    scans, tmp_path, monkeypatch
):
    from server_app.reporting import Reporter
    from server_app.run import execute
    from tests.server_app.test_deployed_rounds import Sites

    monkeypatch.setattr("tests.server_app.test_deployed_rounds.SITES", ())
    sites, folder = Sites(tmp_path, scans), RunFolder(tmp_path / "run")
    sites.connect("east", min_images=5)
    sites.connect("west", min_images=5, channels=["count", "classes", "weights", "loss", "metrics"])
    settings = ["task=segmentation3d", "sites.expected=2", "rounds=1", "train.epochs=1"]
    settings += ["without=[mahalanobis,calibration]"]
    execute(compose_config(settings), folder, sites, Reporter(lambda event: None), resume=False)

    assert folder.config().task_options.labels == ("2:tumour", "5:Liver")
    assert [site["rounds_joined"] for site in folder.summary()["sites"].values()] == [1, 1]
    logs = [(tmp_path / name / "egress.jsonl").read_text() for name in ("east", "west")]
    assert ["rounded median size" in log for log in logs] == [True, False]
    assert "imagesTr/ct_" in (tmp_path / "west/cases.csv").read_text()
