import csv
import io
import json
import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import fedwild
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel

FLAGS = ["ood_score", "is_ood", "needs_review", "shift"]


def data_of(run):
    return Path(run.folder.config().data.path)


def lines_of(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


@pytest.fixture
def printed(command):
    def printed(*arguments):
        code, out, err = command(*arguments)
        assert code == 0, err
        return out

    return printed


@pytest.fixture
def refused(command):
    def refused(*arguments):
        code, out, err = command(*arguments)
        assert (code, out) == (2, "")
        return err

    return refused


@pytest.fixture
def photo(tmp_path):
    """Stored on its side: upright, it is 90 wide and 50 high."""
    exif = Image.Exif()
    exif[274] = 6
    pixels = np.random.default_rng(0).integers(255, size=(90, 50, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png", exif=exif)
    return tmp_path / "photo.png"


@pytest.fixture
def says(monkeypatch):
    """Replace some of what a task predicts of each image."""
    import torch

    def says(task, **rows):
        real = task.predict

        def predict(self, model, forward):
            own = {key: torch.tensor([row] * len(forward.latents)) for key, row in rows.items()}
            return real(self, model, forward) | own

        monkeypatch.setattr(task, "predict", predict)

    return says


def test_boxes_are_in_the_upright_files_pixels_from_the_threshold_up(
    task_run, printed, photo, says
):
    from fedwild.tasks.boxes.task import Detection

    run = task_run("detection").folder.path
    boxes = [[0.1, 0.2, 0.5, 1.0], [0.0, 0.0, 0.5, 0.5], [0.0] * 4]
    says(Detection, boxes=boxes, box_classes=[1, 0, -1], box_scores=[0.75, 0.25, 0.0])
    [line] = lines_of(printed("predict", run, photo, "--format=jsonl"))
    assert list(line) == ["path", "boxes", "margin_boxes", *FLAGS]
    assert line["boxes"] == [{"label": "crate", "score": 0.75, "box": [9, 10, 45, 50]}]
    assert fedwild.load(run).predict(photo) == [line]
    assert "crate x1" in printed("predict", run, photo)

    def rows(threshold):
        text = printed("predict", run, photo, "--format=csv", "--threshold", threshold)
        return [(row["path"], row["label"], row["x2"]) for row in csv.DictReader(io.StringIO(text))]

    assert rows(0) == [(str(photo), "crate", "45.0000"), (str(photo), "ball", "45.0000")]
    assert rows(0.9) == [(str(photo), "", "")]


def test_a_box_in_the_margin_is_counted_apart_and_marked_by_its_corners(
    task_run, printed, photo, says, tmp_path
):
    from fedwild.tasks.boxes.task import Detection

    run = task_run("detection").folder
    margin = run.summary()["guard"]["decision"]["margin"]
    boxes, scores = [[0.0, 0.0, 1.0, 1.0]] * 2, [(1 + margin) / 2, margin / 2]
    says(Detection, boxes=boxes, box_classes=[1, 0], box_scores=scores)
    table = printed("predict", run.path, photo, "--threshold=1", "--out", tmp_path / "out")
    assert re.search(r"Objects +Also in the margin.*none +crate x1 ", table, re.DOTALL)
    drawn = np.array(Image.open(tmp_path / "out/pictures/boxes/photo.png"))
    is_marked = (drawn != np.array(Image.open(photo).rotate(-90, expand=True))).any(axis=2)
    assert is_marked[[0, 0, -1, -1], [0, -1, 0, -1]].all()
    assert not is_marked[15:35].any()
    assert not is_marked[:, 25:65].any()


def test_joints_are_named_and_placed(task_run, printed, photo, says, tmp_path):
    from fedwild.tasks.joints.task import Pose

    run = task_run("pose").folder.path
    says(Pose, joints=[[0.1, 0.2], [0.5, 0.5], [1.0, 0.0]], joint_scores=[0.5, 0.25, 1.0])
    [line] = lines_of(printed("predict", run, photo, "--format=jsonl", "--out", tmp_path / "out"))
    assert line["joints"]["left_wrist"] == {"x": 9, "y": 10, "score": 0.5}
    assert len(printed("predict", run, photo, "--format=csv").splitlines()) == 1 + 3
    assert "nose 25.0%" in printed("predict", run, photo)
    drawn = Image.open(tmp_path / "out/pictures/joints/photo.png")
    assert drawn.size == (90, 50)
    assert drawn.getpixel((45, 25)) != Image.open(photo).rotate(-90, expand=True).getpixel((45, 25))


def test_masks_and_maps_are_written_at_the_files_own_size(task_run, printed, photo, says, tmp_path):
    from fedwild.tasks.maps.task import Dense

    run, out = task_run("multitask").folder.path, tmp_path / "out"
    small = np.zeros((24, 24), int)
    small[:12, :8], small[12:] = 1, 2
    says(Dense, pixel_scores=np.moveaxis(np.eye(3)[small], -1, 0).tolist())
    [line] = lines_of(printed("predict", run, photo, "--format=jsonl", "--out", out))
    [loaded] = fedwild.load(run).predict(photo)
    assert {key: loaded[key] for key in line} == line
    assert line["shares"] == pytest.approx({"background": 1 / 3, "ball": 1 / 6, "crate": 1 / 2})

    mask = Image.open(out / "masks/photo.png")
    assert mask.mode == "P"
    assert np.array_equal(mask, loaded["mask"])
    assert (loaded["mask"][:25, :30] == 1).all()
    assert (loaded["mask"][25:] == 2).all()
    assert (out / "classes.txt").read_text().split() == list(line["shares"])
    assert np.array_equal(np.load(out / "depth/photo.npy"), loaded["depth"])
    assert loaded["depth"].shape == (50, 90)
    assert loaded["curvature"].shape == (50, 90, 2)
    assert loaded["depth"].mean() == pytest.approx(line["depth_summary"]["mean"], rel=0.01)
    assert np.allclose(np.linalg.norm(loaded["normals"], axis=-1), 1, atol=1e-4)
    assert [Image.open(each).size for each in out.glob("pictures/*/*")] == [(90, 50)] * 9

    [row] = csv.DictReader(io.StringIO(printed("predict", run, photo, "--format=csv")))
    assert row["normals_max_1"] == f"{line['normals_summary']['max'][1]:.4f}"
    assert "crate 50.0%, background 33.3%" in printed("predict", run, photo)


def test_equal_names_do_not_collide_and_nothing_is_overwritten(
    task_run, command, refused, photo, tmp_path
):
    run, out = task_run("face").folder.path, tmp_path / "out"
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.write(data_of(task_run("face")) / "zoo/0000/0000_c1.png", "a/PHOTO.png")
        archive.write(photo, "b/photo~2.png")
        archive.writestr("c/photo.jpg", "no image")
    code, text, err = command("predict", run, photo, tmp_path / "more.zip", "--out", out)
    assert code == 2
    assert "c/photo.jpg" in err
    assert len(text.splitlines()) == 2 + 3
    lines = lines_of((out / "predictions.jsonl").read_text())
    assert len({line["files"][0].lower() for line in lines}) == 3
    for line in lines:
        assert np.load(out / line["files"][0]).tolist() == line["embedding"]
    assert "is not empty" in refused("predict", run, photo, "--out", out)
    assert "is a file" in refused("predict", run, photo, "--out", photo)


def test_a_cloud_gets_the_same_answer_as_a_file_and_as_an_array(task_run, printed, photo, tmp_path):
    run = task_run("pointcloud")
    file, model = data_of(run) / "zoo/pole/0.xyz", fedwild.load(run.folder.path)
    text = printed("predict", run.folder.path, file, "--format=jsonl", "--out", tmp_path / "out")
    [line] = lines_of(text)
    assert list(line) == ["path", "label", "probabilities", "prediction_set", *FLAGS]
    assert model.predict(np.loadtxt(file)) == [line | {"path": None}]
    assert len(model.predict([np.stack([np.loadtxt(file)] * 2), file.parent])) == 2 + 15
    assert len(list(tmp_path.glob("out/pictures/*/0.png"))) == 1
    for wrong in (np.ones((5, 2)), np.ones((5, 3)), Image.open(photo), photo):
        with pytest.raises(fedwild.InputError):
            model.predict(wrong)


def test_one_batch_is_decoded_before_the_first_answer(task_run):
    from fedwild.data.decoding import to_model_size

    predictor = Predictor(TrainedModel.load(task_run("face").folder))
    decoded = to_model_size(Image.new("RGB", (9, 9)), False, predictor.options.image_size)
    images = ((index, decoded) for index in range(1000))
    next(predictor.answers(images))
    assert next(images)[0] == 64


def test_without_a_detector_flags_are_null_and_its_uses_are_refused(
    task_run, printed, refused, photo, tmp_path
):
    run = task_run("face")
    bare = RunFolder(Path(shutil.copytree(run.folder.path, tmp_path / "bare")))
    replace(TrainedModel.load(bare), guard={}).save(bare)
    [line] = lines_of(printed("predict", bare.path, photo, "--format=jsonl"))
    assert [line[key] for key in FLAGS] == [None] * 4
    assert json.loads(printed("evaluate", bare.path, data_of(run), "--json"))["detector"] is None
    assert "fitted none" in refused("evaluate", bare.path, data_of(run), "--ood", photo)
    assert "fitted none" in refused("recalibrate", bare.path, data_of(run), "--out", tmp_path / "x")


@pytest.mark.parametrize("task", ["detection", "pose", "multitask", "face", "pointcloud"])
def test_evaluate_agrees_with_the_run_on_the_unseen_domain(task, task_run, command):
    run = task_run(task)
    code, out, err = command("evaluate", run.folder.path, data_of(run), "--json")
    result, own = json.loads(out), run.summary["domains"]["zoo"]
    assert result["domains"]["zoo"]["metrics"] == pytest.approx(own["metrics"], abs=1e-4)
    assert result["domains"]["zoo"].get("by_class", {}).keys() == own.get("by_class", {}).keys()
    assert result["n"] == sum(each["n"] for each in run.summary["domains"].values())
    for name, row in result.get("by_class", {}).items():
        assert row["n"] == sum(each["by_class"][name]["n"] for each in result["domains"].values())
    assert code == 0
    assert f"Left out {3 * own['n'] - result['n']} images" in err


def test_evaluate_prints_classes_detectors_and_corruptions(task_run, command, photo, tmp_path):
    run = task_run("detection")
    data = Path(shutil.copytree(data_of(run) / "zoo", tmp_path / "zoo"))
    (data / "classes.txt").write_text("ball\nbarrel")
    options = ("--ood", photo, "--only-corruption=fog", "--severity=1")
    code, out, err = command("evaluate", run.folder.path, data, *options)
    assert code == 0
    assert "40 images are annotated with classes" in err
    assert "barrel" in err
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert (rows["ball"][0], rows["crate"][0]) == ("40", "0")
    assert "(in use)" in out
    assert f"mAP@0.5 under corruption: {rows['fog'][0]}" in out
    (data / "classes.txt").write_text("bell\nbarrel")
    assert "None of the classes" in command("evaluate", run.folder.path, data)[2]


@pytest.mark.parametrize(("task", "count"), [("pose", 10), ("face", 12)])
def test_only_tasks_without_places_get_corruptions_that_move_pixels(task, count, task_run):
    from fedwild.runs.assessment import CorruptionSuite

    predictor = Predictor(TrainedModel.load(task_run(task).folder))
    assert len(CorruptionSuite.of(predictor, None, None, print).kinds) == count


def test_recalibration_changes_the_flags_and_not_the_predictions(task_run, printed, tmp_path):
    run, new = task_run("pose"), tmp_path / "new"
    zoo = Path(shutil.copytree(data_of(run) / "zoo", tmp_path / "zoo"))
    for file in zoo.glob("images/*"):
        ImageOps.invert(Image.open(file)).save(file)
    text = printed("recalibrate", run.folder.path, zoo, "--out", new)
    assert "Flagged" in text
    assert "Coverage" not in text
    before, after = (fedwild.load(each).predict(zoo) for each in (run.folder.path, new))
    assert [each["joints"] for each in before] == [each["joints"] for each in after]
    moved = zoo.rename(tmp_path / "moved")  # Or the copy would know its sample, and leave it out.
    flagged = [
        json.loads(printed("evaluate", each, moved, "--json"))["metrics"]["flagged"]
        for each in (run.folder.path, new)
    ]
    assert flagged[0] > 0.5
    assert flagged[1] <= 0.05


@pytest.mark.parametrize(
    ("task", "arguments", "reason"),
    [
        ("pose", "predict RUN DATA --threshold 0.5", "gives none"),
        ("detection", "predict RUN DATA --threshold 50", "from 0 to 1"),
        ("pointcloud", "evaluate RUN DATA --corruptions", "are for images"),
        ("multitask", "evaluate RUN DATA --corruptions", "colours"),
        ("detection", "evaluate RUN DATA --only-corruption elastic", "pixels would move"),
        ("pose", "recalibrate RUN DATA --out OUT --keep-detector", "no prediction sets"),
        ("pose", "monitor RUN DATA", "one class for each"),
        ("face", "monitor RUN", "one class for each"),
        ("pointcloud", "monitor RUN DATA", "methods=[drift]"),
    ],
)
def test_what_does_not_fit_a_task_is_refused(task, arguments, reason, task_run, refused, tmp_path):
    run = task_run(task)
    places = {"RUN": run.folder.path, "DATA": data_of(run), "OUT": tmp_path / "out"}
    assert reason in refused(*(places.get(word, word) for word in arguments.split()))
    assert not places["OUT"].exists()
