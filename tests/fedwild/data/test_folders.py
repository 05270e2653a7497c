import os
import zipfile

import pytest
from PIL import Image

from fedwild.data import limits
from fedwild.data.classes import merge_classes
from fedwild.data.sources import absolute_source, list_source
from fedwild.errors import InputError

UNSPLIT = {"val_share": 0, "calibration_share": 0, "test_share": 0}


def layout(path, tmp_path):
    domains = list_source(path, tmp_path / "cache").domains.values()
    return {(d.name, entry.split, entry.label) for d in domains for entry in d.entries}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat", "dog"], {("data", None, "cat"), ("data", None, "dog")}),
        (["a/cat", "b/cat"], {("a", None, "cat"), ("b", None, "cat")}),
        (["a/cat", "a/dog"], {("a", None, "cat"), ("a", None, "dog")}),
        (["Train/cat", "Validation/cat"], {("data", "train", "cat"), ("data", "val", "cat")}),
        (["test/cat"], {("data", "test", "cat")}),
        (["a/test/cat", "b/cat"], {("a", "test", "cat"), ("b", None, "cat")}),
        (["x/y/a/cat", "x/y/b/cat"], {("a", None, "cat"), ("b", None, "cat")}),
        (["a/train", "a/bus"], {("a", None, "train"), ("a", None, "bus")}),
        (["train/train", "test/train"], {("data", "train", "train"), ("data", "test", "train")}),
        (["train/cat/p1", "train/cat/p2"], {("data", "train", "cat")}),
    ],
)
def test_layouts_on_disk_and_zipped(names, expected, folders, zipped, tmp_path):
    root = folders(dict.fromkeys(names, 1))
    assert layout(root, tmp_path) == expected
    assert layout(zipped(root), tmp_path) == expected
    assert layout(zipped(root, "data/"), tmp_path) == expected


def test_a_site_that_lacks_a_class_keeps_the_federations_labels(folders, load, contents, picture):
    run = load(folders({"A/a": 1, "A/b": 1, "A/c": 1, "B/a": 1, "B/c": 1}), **UNSPLIT)
    classes = merge_classes({site.name: site.classes for site in run.sites})
    assert sorted(contents(run.site("B-0"), classes)["train"]) == [
        (0, bytes(picture("B/a/0"))),
        (2, bytes(picture("B/c/0"))),
    ]
    assert run.warnings == ["'B' has no image of: b. Each class keeps its index."]


def test_an_empty_class_keeps_its_index(folders, zipped, load):
    root = folders({"a": 1, "b": 0, "c": 1})
    for run in (load(root, **UNSPLIT), load(zipped(root), **UNSPLIT)):
        assert run.sites[0].classes == ["a", "b", "c"]
        assert sorted(run.sites[0].examples("train", ["a", "b", "c"]).labels) == [0, 2]
        assert "no image of: b" in run.warnings[0]


def test_leftovers_are_ignored_and_counted(folders, load):
    root = folders({"a": 1, "b": 1, ".ipynb_checkpoints": 1, "__MACOSX/a": 1})
    for name in ("a/._0.png", ".DS_Store", "b/Thumbs.db"):
        (root / name).write_bytes(b"\0\5\26\7")
    run = load(root, **UNSPLIT)
    assert (run.sites[0].classes, run.sites[0].count("train")) == (["a", "b"], 2)
    assert run.warnings[0].startswith("Ignored 5 files")


def test_a_damaged_image_is_named_and_skipped_within_the_limit(folders, load, entries):
    root = folders({"a": 10, "b": 10})
    Image.effect_noise((64, 64), 50).save(cut := root / "a/cut.jpg")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    run = load(root)
    assert run.warnings == ["Skipped 1 damaged image in 'data': a/cut.jpg (truncated JPEG)."]
    assert len(entries(run.sites[0])) == 20
    with pytest.raises(InputError, match=r"1 of 21 .* a/cut.jpg .* data.max_damaged"):
        load(root, max_damaged=0.01)


def test_files_that_cannot_be_images_are_each_explained(folders, load):
    root = folders({"a": 1, "b": 1})
    (root / "a/empty.png").touch()
    (root / "a/camera.NEF").write_bytes(b"raw")
    os.mkfifo(root / "a/pipe.png")
    [warning] = load(root, max_damaged=1, **UNSPLIT).warnings
    for reason in ("empty file", "NEF is not supported", "not an ordinary file"):
        assert reason in warning


def test_a_stray_image_does_not_change_the_layout(folders, load):
    run = load(folders({".": 1, "x": 1, "x/a": 2, "x/b": 2, "y/a": 2, "y/b": 2}))
    assert [site.name for site in run.sites] == ["x-0", "y-0"]
    assert "x/0.png (not in a class folder)" in run.warnings[0]


def test_patient_folders_taken_for_classes_draw_a_warning(folders, load):
    run = load(folders({"benign/p1": 1, "benign/p2": 1, "malignant/p3": 1}))
    assert "share no class" in run.warnings[0]


def test_folders_that_differ_only_in_case_are_refused(folders, load):
    with pytest.raises(InputError, match="both 'A' and 'a'"):
        load(folders({"A": 1, "a": 1}))


def test_links_are_followed_but_not_in_circles(folders, load, entries):
    root = folders({"a": 1, ".store": 1})
    (root / "b").symlink_to(root / ".store")
    (root / "a/loop").symlink_to(root)
    assert sorted(e.path for e in entries(load(root).sites[0])) == ["a/0.png", "b/0.png"]


def test_zips_from_windows_and_macos(folders, tmp_path):
    image = (folders({"a": 1}) / "a/0.png").read_bytes()
    with zipfile.ZipFile(path := tmp_path / "z.zip", "w") as archive:
        archive.writestr("dog\\0.png", image)
        archive.writestr("./cafXX/0.png", image)
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert layout(path, tmp_path) == {("z", None, "dog"), ("z", None, "café")}


def test_a_zip_entry_that_climbs_out_is_refused(tmp_path, load):
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        archive.writestr("a/../../out.png", b"x")
    with pytest.raises(InputError, match="points outside"):
        load(tmp_path / "z.zip")


def test_a_zip_that_unpacks_implausibly_is_refused(tmp_path, load, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/0.png", bytes(5_000_000))
    with pytest.raises(InputError, match="unpacks to 5,000,000 bytes, above the limit"):
        load(tmp_path / "z.zip")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "no file or folder"),
        ("x" * 5000, "no file or folder"),
        ("cut.zip", "cannot be read as a zip"),
        ("data/0.png", "not a folder, a zip"),
        ("data", "none in a class folder"),
        ("data/empty", "no images"),
        ("cifar1:data", "Did you mean 'cifar10'"),
        ("s3://bucket/images", "is an address"),
    ],
)
def test_wrong_sources_are_explained(source, message, folders, load, tmp_path, monkeypatch):
    folders({".": 1, "empty": 0})
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load(source)


def test_a_source_can_be_made_absolute(folders, tmp_path, monkeypatch):
    root = folders({"a": 0})
    monkeypatch.chdir(tmp_path)
    sources = [absolute_source(source) for source in ("data", "pacs:data", "hub:a/b")]
    assert sources == [str(root), f"pacs:{root}", "hub:a/b"]
