import json
import shutil

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from fedwild.errors import InputError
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
