"""Planned runs of boxes, masks and people, with their evidence, on a tiny encoder."""

import csv
import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fedwild
from fedwild.planning.compose import compose_config, overrides_for
from fedwild.runs.folder import RunFolder
from fedwild.tasks.recognition import reader_of
from tests.conftest import write_tiny_resnet
from tests.generated_tasks import HEIGHT, WIDTH

SMALL = ("sites.policy=open", "data.holdout=zoo", "workers=1", "calibration.miscoverage=0.3")
SHORT = (
    "data.image_size=32",
    "rounds=2",
    "train.epochs=4",
    "train.convolution=direct",
    "random_geometry.views=2",
)


@pytest.fixture(scope="module")
def data_of(task_overrides):
    return lambda task: Path(task_overrides(task)[1].removeprefix("data.path="))


@pytest.fixture(scope="module")
def planned(data_of, tiny_encoder, tmp_path_factory):
    @functools.cache
    def planned(task):
        own = ("data.image_size=16",) if task == "reid" else SHORT
        given = [
            f"data.path={data_of(task)}",
            f"task={task}",
            f"model.encoder={tiny_encoder}",
        ]
        fedwild.run(*given, *SMALL, *own, out=(out := tmp_path_factory.mktemp("run")))
        return RunFolder(out)

    return planned


def cases_at(run, site):
    [file] = run.sites_folder.glob(f"{site}*/cases.csv")
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize(("task", "least"), [("segmentation", 0.7), ("detection", 0.4)])
def test_the_plan_learns_and_brings_its_evidence(planned, task, least):
    run = planned(task)
    summary, headline = run.summary(), run.summary()["headline"]
    assert run.config().caches_maps
    assert compose_config(overrides_for(run.config())).model.frozen
    assert not [each for each in summary["warnings"] if "went without" in each or "report" in each]
    assert summary["domains"]["zoo"]["metrics"][headline] > least
    assert summary["new_site"]["sites"].keys() == {"dusk", "rust"}
    assert summary["new_site"]["low"] < summary["new_site"]["estimate"] <= 1
    for site in summary["sites"].values():
        assert site["joined"] == pytest.approx(site["metrics"][headline])
        assert site["alone"] > least
    assert "Was it worth joining?" in run.report_file.read_text("utf-8")


def test_masks_are_scored_on_the_files_own_pixels_case_by_case(planned, data_of):
    run, folder = planned("segmentation"), data_of("segmentation") / "zoo"
    answers = fedwild.load(run.path).predict(folder / "images")
    said = np.stack([each["mask"] for each in answers])
    true = np.stack([Image.open(folder / "masks" / Path(each["path"]).name) for each in answers])
    assert said.shape[1:] == (HEIGHT, WIDTH)

    def dice(index, rows=slice(None)):
        own, wanted = said[rows] == index, true[rows] == index
        return 2 * (own & wanted).sum() / (own.sum() + wanted.sum())

    metrics = run.summary()["domains"]["zoo"]["metrics"]
    assert metrics["dice"] == pytest.approx((dice(1) + dice(2)) / 2, abs=1e-3)
    by_case = {
        (Path(each["path"]).name, name): dice(index, row)
        for row, each in enumerate(answers)
        for index, name in ((1, "ball"), (2, "crate"))
    }
    kept = {(Path(e["path"]).name, e["class"]): float(e["dice"]) for e in cases_at(run, "zoo")}
    assert kept == pytest.approx(by_case, abs=0.01)
    assert metrics["case_dice"] == pytest.approx(np.mean([*by_case.values()]), abs=1e-3)
    margins = np.stack([each["margins"] for each in answers])
    held = [margins[row, c][true[row] == c].mean() for row in range(len(true)) for c in (1, 2)]
    assert metrics["margin_recall"] == pytest.approx(np.mean(held), abs=1e-3)
    assert f"true ones by {metrics['dice']:.1%} (Dice)" in run.report_file.read_text("utf-8")


@pytest.mark.parametrize(
    ("values", "names", "headline"),
    [
        ([0, 255, 255], "", "dice"),
        ([0, 1, 1], "background\nthing", "dice"),
        ([0, 255, 255], "background\nthing", "dice"),
        ([0, 7, 3], "0 background\n7 ball: red\n3 crate", "miou"),
        ([[0, 0, 0], [255, 0, 0], [0, 64, 255]], "", "miou"),
    ],
)
def test_masks_come_back_in_the_values_that_they_were_drawn_in(
    data_of, tiny_encoder, command, tmp_path, values, names, headline
):
    data = shutil.copytree(data_of("segmentation") / "dusk", tmp_path / "data")
    shutil.rmtree(data / "depth")
    (data / "classes.txt").unlink(missing_ok=True)
    if names:
        (data / "classes.txt").write_text(names)
    for file in data.glob("masks/*"):
        Image.fromarray(np.array(values, np.uint8)[np.array(Image.open(file))]).save(file)
    own = [f"data.path={data}", f"model.encoder={tiny_encoder}", "data.image_size=32", "workers=1"]
    own += ["rounds=1", "train.epochs=8", "random_geometry.views=1", "train.convolution=direct"]
    run = fedwild.run(*own, "without=[foogd,calibration,dp_descriptors]", out=tmp_path / "run")
    image, out = min(data.glob("images/*")), tmp_path / "out"
    assert command("predict", run.path, image, "--out", out)[0] == 0
    are_indices = values == [0, 1, 1]
    assert (out / "own_masks").exists() != are_indices
    said = np.array(Image.open(out / ("masks" if are_indices else "own_masks") / image.name))
    true = np.array(Image.open(data / "masks" / image.name))
    assert said.shape == true.shape
    assert (said == true)[true > 0].mean() > 0.6
    assert (said == true).mean() > 0.9
    assert run.summary["headline"] == headline

    # New data that does not name its classes is matched by its values.
    new, scores = tmp_path / "new", []
    for kind in ("images", "masks"):
        (new / kind).mkdir(parents=True)
        for number, file in enumerate(sorted(data.glob(f"{kind}/*"))[:4]):
            Image.open(file).rotate(180).save(new / kind / f"case ({number}).png")
    for _ in range(1 + bool(names)):
        scores.append(
            json.loads(command("evaluate", run.path, new, "--json")[1])["metrics"]["dice"]
        )
        (new / "classes.txt").write_text(names)
    assert scores[0] == scores[-1] > 0.5
    command("predict", run.path, new / "images", "--out", tmp_path / "more")
    assert (tmp_path / "more/masks/case (0).png").exists()


def test_boxes_come_back_in_formats_that_read_as_the_same_boxes(
    planned, data_of, command, tmp_path
):
    from fedwild.data.options import DataOptions
    from fedwild.data.scoring import scoring_sets

    run, images, out = planned("detection"), data_of("detection") / "zoo/images", tmp_path / "out"
    assert command("predict", run.path, images, "--out", out, "--threshold=0.3")[0] == 0
    lines = map(json.loads, (out / "predictions.jsonl").read_text().splitlines())
    wanted = {Path(each["path"]).name: [box["box"] for box in each["boxes"]] for each in lines}
    assert sum(map(len, wanted.values())) > 40
    places = {"yolo": "labels", "voc": "Annotations", "coco.json": "annotations/instances.json"}
    for name, place in places.items():
        shutil.copytree(images, tmp_path / name / ("JPEGImages" if name == "voc" else "images"))
        shutil.copy(out / "classes.txt", tmp_path / name)
        (tmp_path / name / place).parent.mkdir(exist_ok=True)
        shutil.move(out / name, tmp_path / name / place)
        [site] = scoring_sets(str(tmp_path / name), DataOptions(), reader_of("detection"))
        read = site.examples("test", ["ball", "crate"])
        for row, entry in enumerate(read.entries()):
            boxes = read.annotations(np.array([row]))["boxes"][0] * [WIDTH, HEIGHT, WIDTH, HEIGHT]
            own = np.reshape(wanted[Path(entry.path).name], (-1, 4))
            assert np.allclose(np.sort(boxes, axis=0), np.sort(own, axis=0), atol=0.51), name
    rows = cases_at(run, "zoo")
    found, objects = (sum(int(row[key]) for row in rows) for key in ("found", "objects"))
    assert found / objects == pytest.approx(run.summary()["domains"]["zoo"]["metrics"]["recall"])


def test_a_site_with_another_meaning_of_the_classes_adapts(planned, data_of, command, tmp_path):
    run, own = planned("segmentation"), tmp_path / "own"
    shutil.copytree(data_of("segmentation") / "zoo", own)
    (own / "classes.txt").write_text("background\ncrate\nball")
    code, printed, errors = command("adapt", run.path, own, "--out", tmp_path / "copy", "--json")
    assert code == 0, errors
    head = json.loads(printed.splitlines()[-1])["head"]
    assert head["own_weight"] == 1
    assert head["after"]["miou"] > head["before"]["miou"] + 0.2
    before, after = (
        fedwild.load(e).predict(own / "images/0.png")[0] for e in (run.path, tmp_path / "copy")
    )
    assert after["ood_score"] == before["ood_score"]
    assert (after["mask"][before["mask"] == 1] == 2).mean() > 0.5


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_a_site_without_labels_trains_on_the_models_answers(
    planned, data_of, command, tmp_path, task
):
    data = shutil.copytree(data_of(task), tmp_path / "data")
    shutil.move(data / "rust/images", tmp_path / "images")
    shutil.rmtree(data / "rust")
    shutil.move(tmp_path / "images", data / "rust/unlabelled")
    parent, out = planned(task), tmp_path / "run"
    own = [f"data.path={data}", "methods=[pseudo_labels]", "pseudo_labels.start=0", "rounds=1"]
    own += ["train.epochs=2", "train.lr=0.001"]
    own += ["pseudo_labels.threshold=0.4"] * (task == "detection")
    assert command("run", "--from", parent.path, *own, "--out", out)[0] == 0
    before, after = parent.summary(), RunFolder(out).summary()
    assert [line["contributed"] for line in RunFolder(out).metrics()] == [["dusk-0", "rust-0"]]
    assert not [each for each in after["warnings"] if "went without" in each or "fell in" in each]
    assert after["sites"]["rust-0"]["train_images"] == len([*data.glob("rust/unlabelled/*")])
    scores = [each["domains"]["zoo"]["metrics"][each["headline"]] for each in (before, after)]
    assert scores[1] > scores[0] - 0.05


@pytest.mark.parametrize("task", ["segmentation", "detection"])
@pytest.mark.parametrize("change", ["none", "light", "classes"])
def test_the_monitor_tells_new_images_from_new_meanings(
    planned, data_of, command, tmp_path, task, change
):
    for number, name in enumerate(("old", "new")):
        for file in data_of(task).glob("zoo/*/*"):
            if int(file.stem) % 2 == number and file.parent.name != "depth":
                (folder := tmp_path / name / file.parent.name).mkdir(parents=True, exist_ok=True)
                # Each image four times, by a pixel that no model sees.
                for copy in range(4):
                    target = shutil.copy(file, folder / f"{copy}_{file.name}")
                    if file.parent.name == "images":
                        pixels = np.array(Image.open(file))
                        pixels[0, 0] = copy
                        is_changed = (name, change) == ("new", "light")
                        Image.fromarray(255 - pixels if is_changed else pixels).save(target)
        names = ["ball", "crate"][:: -1 if (name, change) == ("new", "classes") else 1]
        (tmp_path / name / "classes.txt").write_text(
            "\n".join(["background"] * (task != "detection") + names)
        )
    new = tmp_path / ("new/images" if change == "light" else "new")
    own = ["--reference", tmp_path / "old", "--state", tmp_path / "state", "--window=60", "--json"]
    code, printed, errors = command("monitor", planned(task).path, new, *own)
    assert code == 0, errors
    found = json.loads(printed.splitlines()[-1])
    assert found["concept_drift"] == (change == "classes")
    assert found["input_shift"] or change != "light"
    assert found["tests"]["concept"]["windows_tested"] == (change != "light")


@pytest.mark.parametrize(
    ("task", "overrides", "expected"),
    [
        ("segmentation", "recipe=secure data.sites_per_domain=1", {"secure_sum", "refits"}),
        ("reid", "recipe=secure data.sites_per_domain=1", {"secure_sum", "whitening"}),
        ("detection", "methods=[dapperfl] sites.levels=[1,5]", {"dapperfl", "group_dro"}),
        ("segmentation", "sites.levels=[1,5]", {"group_dro"}),
    ],
)
def test_the_plan_keeps_secure_sums_and_weak_sites(data_of, tmp_path, task, overrides, expected):
    (tmp_path / "encoder").mkdir()
    own = [f"data.path={data_of(task)}", f"task={task}", "sites.policy=open", "data.image_size=32"]
    own += [f"model.encoder={write_tiny_resnet(tmp_path / 'encoder')}", *overrides.split()]
    own += ["rounds=1", "train.epochs=2", "train.max_steps=2"] * (task != "reid")
    run = fedwild.run(*own, "workers=1", out=tmp_path / "run")
    assert RunFolder(run.path).config().methods.keys() >= expected
    assert not [each for each in run.summary["warnings"] if "went without" in each]
    assert run.summary["all_seen"]["n"]
    sizes = {site["parameters"] for site in run.summary["sites"].values()}
    assert (len(sizes) > 1) == ("dapperfl" in expected)
    if "secure_sum" in expected:
        assert run.summary["new_site"] is None
        assert "left_out_weights" not in run.summary["privacy"]["descriptions"]


def test_whitening_equals_the_pooled_solution_and_finds_people(planned):
    from fedwild.data.sites import simulate
    from fedwild.runs.trained_model import TrainedModel

    trained = TrainedModel.load(run := planned("reid"))
    model, differences = trained.guarded().probe.network, []
    for site in simulate(run.config().data, 0, reader_of("reid")).sites[:2]:
        examples = site.examples("train", [])
        rows = np.arange(len(examples))
        images = torch.from_numpy(examples.pixels(rows)).permute(0, 3, 1, 2) / 255
        features, people = (
            model(images).features.numpy(),
            examples.annotations(rows)["identity"][:, 0],
        )
        differences += [
            own - own.mean(axis=0) for own in (features[people == p] for p in set(people))
        ]
    _, spreads, axes = np.linalg.svd(np.concatenate(differences))
    kept = sum(len(each) - 1 for each in differences) // 10
    damping = 1 - (1 + (spreads[:kept] / spreads[kept]) ** 2 / 0.1) ** -0.5
    own = trained.weights["directions"].numpy()
    found = own.T * trained.weights["damping"].numpy() @ own
    assert np.allclose(found, axes[:kept].T * damping @ axes[:kept], atol=2e-3)
    assert run.summary()["domains"]["zoo"]["metrics"]["rank1"] > 0.3


def exported(run, inputs, command, folder):
    """Return the lines of the export's own script, and of `fedwild.load`, on the same inputs."""
    pytest.importorskip("onnxscript")
    code, _, errors = command("export", run, "--out", folder / "export")
    assert code == 0, errors
    script = [
        sys.executable,
        "-I",
        folder / "export/predict.py",
        *inputs,
        "--out",
        folder / "arrays",
    ]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    return zip(
        map(json.loads, printed.splitlines()), fedwild.load(run).predict(inputs), strict=True
    )


def numbers_in(value):
    if isinstance(value, dict):
        return numbers_in([value[key] for key in sorted(value)])
    return [n for each in value for n in numbers_in(each)] if isinstance(value, list) else [value]


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("segmentation", "shares mask margins"),
        ("detection", "boxes margin_boxes"),
        pytest.param("reid", "embedding", marks=pytest.mark.drill),
        pytest.param("faster_rcnn", "boxes", marks=pytest.mark.drill),
        pytest.param("pose", "joints", marks=pytest.mark.drill),
        pytest.param("depth", "depth", marks=pytest.mark.drill),
        pytest.param("pointcloud", "label probabilities", marks=pytest.mark.drill),
    ],
)
def test_an_export_answers_as_predict_does(
    planned, task_run, train, task_overrides, data_of, command, tmp_path, task, keys
):
    if task == "faster_rcnn":
        own = ["model=faster_rcnn", "detection.threshold=0.2", "model.tile=32", "recipe=fedavg"]
        run, task = train(*task_overrides("detection"), *own).folder, "detection"
    else:
        run = (
            planned(task)
            if task in ("segmentation", "detection", "reid")
            else task_run(task).folder
        )
    files = [e for e in sorted(data_of(task).glob("zoo/*/*")) if e.suffix in (".png", ".xyz")]
    inputs = [each for each in files if each.parent.name not in ("depth", "masks")][:3]
    for line, wanted in exported(run.path, inputs, command, tmp_path):
        arrays = {Path(each).parent.name: each for each in line.get("files", ())}
        for key in (*keys.split(), "ood_score", "is_ood"):
            if key in arrays:
                own = Image.open(arrays[key]) if key == "mask" else np.load(arrays[key])
                is_same = np.isclose(own, wanted[key], atol=1e-3)
                assert (is_same[1:] if key == "margins" else is_same).mean() > 0.999, key
            else:
                assert numbers_in(line[key]) == pytest.approx(numbers_in(wanted[key]), abs=0.011), (
                    key
                )
        assert wanted.get("boxes", True)
