import json
import shutil

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from fedwild.errors import InputError
from fedwild.tasks.palette import class_colour
from fedwild_cli.commands.inspect import inspect


def run(*arguments, charset="utf-8"):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner(charset).invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def root(tmp_path):
    root, rng = tmp_path / "data", np.random.default_rng(0)
    for folder, count in {"a/cat": 3, "a/dog": 0, "b/train/dog": 2, "b/test/dog": 1}.items():
        (root / folder).mkdir(parents=True)
        for index in range(count):
            noise = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(noise).save(root / folder / f"{index}.jpg")
    return root


def test_json_gives_counts_problems_and_duplicates(root):
    (root / "a/cat/7.jpg").write_bytes((root / "a/cat/0.jpg").read_bytes()[:900])
    (root / "a/.DS_Store").touch()
    Image.new("L", (9, 9)).save(root / "a/cat/blank.png")
    shutil.copy(root / "a/cat/1.jpg", root / "b/test/dog/x.jpg")
    result = run(root, "--json")
    report = json.loads(result.stdout)
    assert (report["format"], report["classes"], report["ignored"]) == (1, ["cat", "dog"], 1)
    assert report["domains"] == {
        "a": {"n": 4, "per_class": {"cat": 4, "dog": 0}, "splits": {}},
        "b": {"n": 4, "per_class": {"cat": 0, "dog": 4}, "splits": {"train": 2, "test": 2}},
    }
    assert report["problems"][:2] == [
        {"path": "a/cat/7.jpg", "problem": "truncated JPEG"},
        {"path": "a/cat/blank.png", "problem": "constant image (one colour)"},
    ]
    assert report["duplicates"] == [
        {"path": "b/test/dog/x.jpg", "copy_of": "a/cat/1.jpg", "across": ["domains", "classes"]}
    ]
    assert "Training would stop: 1 of 5 images in 'a'" in result.stderr


def test_text_shows_a_table_and_a_leak(root):
    shutil.copy(root / "b/test/dog/0.jpg", root / "b/train/dog/leak.jpg")
    result = run(root)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[2:6] == [
        ["class", "a", "b"],
        ["cat", "3", "0"],
        ["dog", "0", "4"],
        ["(all)", "3", "4"],
    ]
    assert "b/train/dog/leak.jpg: duplicate of b/test/dog/0.jpg, across splits" in result.stdout
    assert "Warning: 'a' has no image of: dog" in result.stderr


def test_names_stay_text(root):
    (root / "a/cat").rename(root / "a/[red]\x1b[2J\udcff")
    result = run(root)
    assert "[red]\\x1b[2J\\udcff" in result.stdout
    assert "\x1b" not in result.output


def test_names_that_the_terminal_cannot_show_are_escaped(root):
    (root / "a/cat").rename(root / "a/猫")
    assert "\\u732b" in run(root, charset="latin-1").stdout


def test_a_wholly_damaged_domain_is_reported(root, tmp_path):
    for path in root.rglob("*.jpg"):
        path.write_text("lost")
    report = json.loads(run(root, "--json", "--sheet", tmp_path / "sheet.png").stdout)
    assert (report["domains"]["a"]["n"], len(report["problems"])) == (0, 6)


def test_the_contact_sheet_shows_the_images_and_overwrites_nothing(root, tmp_path):
    Image.new("RGB", (9, 9), (1, 2, 3)).save(root / "a/dog/0.png")
    run(root, "--sheet", sheet := tmp_path / "sheet.png")
    with Image.open(sheet) as image:
        assert (np.array(image) == (1, 2, 3)).all(axis=2).sum() >= 64 * 64
    with pytest.raises(InputError, match="exists"):
        run(root, "--sheet", sheet)


def test_a_missing_path_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        run(tmp_path / "nothing")


@pytest.fixture
def written(tmp_path):
    """Write text, arrays as images, and noise for None."""

    def written(files):
        rng = np.random.default_rng(0)
        for name, content in files.items():
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
            else:
                noise = rng.integers(60, size=(16, 16, 3), dtype=np.uint8)
                Image.fromarray(noise if content is None else content).save(path)
        return tmp_path / "set"

    return written


def inspected(root, *arguments):
    """Return the report, its one domain, and the sheet's pixels."""
    sheet = root.parent / "sheet.png"
    report = json.loads(
        run(root, "--json", "--image-size", 16, "--sheet", sheet, *arguments).stdout
    )
    [domain] = report["domains"].values()
    with Image.open(sheet) as image:
        return report, domain, np.array(image)


QUARTER = np.repeat(np.uint8([255, 0, 0, 0]), 64).reshape(16, 16)
MASKS = {"images/0.png": None, "masks/0.png": QUARTER, "classes.txt": "background\nvessel\n"}
BOXES = {
    "images/0.png": None,
    "images/1.png": None,
    "labels/0.txt": "0 0.3 0.5 0.2 0.4\n0 0.7 0.5 0.2 0.4\n0 0.5 0.5 0 0\n",
    "labels/1.txt": "",
    "classes.txt": "cell\n",
}


def test_boxes_are_recognised_counted_and_drawn(written):
    report, domain, sheet = inspected(root := written(BOXES))
    assert report["task"] == "detection"
    assert not any("would stop" in warning for warning in report["warnings"])
    assert (domain["objects_per_class"], domain["images_without_objects"]) == ({"cell": 2}, 1)
    assert len(report["problems"]) == 1
    assert (sheet == class_colour(0)).all(axis=2).any()
    assert ["cell", "1", "(2)"] in [line.split() for line in run(root).stdout.splitlines()]


def test_masks_with_depth_fit_several_tasks(written):
    root = written(MASKS | {"depth/0.png": QUARTER // 5 + 10})
    report, domain, _ = inspected(root)
    assert [report["task"], *report["other_tasks"][:2]] == ["multitask", "segmentation", "depth"]
    assert domain["pixel_shares"] == {"background": 0.75, "vessel": 0.25}
    assert domain["maps"]["depth"]["max"] > domain["maps"]["depth"]["min"] > 0
    assert "also fits: segmentation, depth" in run(root, "--image-size", 16).stdout


def test_a_task_without_classes_needs_none(written):
    root = written({"images/0.png": None, "depth/0.png": QUARTER // 5 + 10})
    report, _, _ = inspected(root)
    assert (report["task"], report["classes"], report["warnings"]) == ("depth", [], [])


def test_joints_are_counted(written):
    person = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 14, 14]}
    document = {
        "images": [{"id": 1, "file_name": "0.png", "width": 16, "height": 16}],
        "annotations": [person | {"keypoints": [3, 3, 2, 12, 12, 2, 0, 0, 0]}],
        "categories": [{"id": 1, "name": "person", "keypoints": ["neck", "nose", "left_hip"]}],
    }
    root = written({"images/0.png": None, "annotations/keypoints.json": json.dumps(document)})
    _, domain, _ = inspected(root, "--task", "pose")
    assert domain["joints_marked"] == {"left_hip": 0, "neck": 1, "nose": 1}


def test_people_and_cameras_are_counted(written):
    report, domain, _ = inspected(written(dict.fromkeys(["1_c1.png", "1_c2.png", "2_c3.png"])))
    assert (report["task"], report["other_tasks"], report["classes"]) == ("reid", ["face"], [])
    assert [domain[key] for key in ("people", "people_with_one_image", "cameras")] == [2, 1, 3]


def test_clouds_are_drawn_as_points(written):
    root = written({"rod/0.xyz": "0 0 0\n0 0 1", "bar/0.xyz": "0 0 0\n1 0 0"})
    report, domain, sheet = inspected(root)
    assert (report["task"], domain["per_class"]) == ("pointcloud", {"bar": 1, "rod": 1})
    assert (sheet == 255).all(axis=2).sum() > 64 * 64


def test_an_unknown_task_is_an_input_error(root):
    with pytest.raises(InputError, match="Unknown task 'detect'"):
        run(root, "--task", "detect")


@pytest.mark.parametrize(
    ("files", "task"),
    [(MASKS, "segmentation"), (BOXES, "detection"), ({"a/0.xyz": "1 2 3"}, "pointcloud")],
)
def test_classification_names_the_task_that_the_data_is_for(written, files, task):
    with pytest.raises(InputError, match=f"set task={task}"):
        run(written(files), "--task", "classification")


@pytest.mark.parametrize(
    ("names", "warned"),
    [
        (["mask/0.png", "no_mask/0.png", "images/0.png", "manifest.csv"], False),
        (["train/0.png", "car/0.png", "car/notes.txt"], False),
        (["rgb/0.png", "depth/0.png"], True),
    ],
)
def test_real_classes_are_never_refused(written, names, warned):
    manifest = "path,label\nmask/0.png,images\nno_mask/0.png,masks\n"
    root = written({name: None if name.endswith("png") else manifest for name in names})
    report, domain, _ = inspected(root, "--task", "classification")
    assert domain["n"] == 2
    assert any("task=" in warning for warning in report["warnings"]) == warned
