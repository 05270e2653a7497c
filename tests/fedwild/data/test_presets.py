"""Each preset reads a small download built here in the published layout."""

import json
import os
import pickle
import subprocess
import sys
import tarfile
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.io import savemat

from fedwild.data.options import DataOptions
from fedwild.data.survey import survey
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def read(source, size=32):
    """Return `{(domain, split, label): pixels}`, for data with one image of each."""
    found = survey(source, DataOptions(image_size=size), LABELLED_IMAGES)
    return {
        (images.name, entry.split, entry.label): images.pixels(np.array(index))
        for images in found.domains
        for index, entry in enumerate(images.entries)
    }


@pytest.mark.parametrize(
    ("preset", "meta", "train", "test", "fine"),
    [
        ("cifar10", "batches.meta", "data_batch_1", "test_batch", b""),
        ("cifar100", "meta", "train", "test", b"fine_"),
    ],
)
def test_cifar_packed_or_not(preset, meta, train, test, fine, tmp_path):
    images = noise(3, 32, 32, 3)
    planes = images.transpose(0, 3, 1, 2).reshape(3, -1)
    (folder := tmp_path / "cifar-python").mkdir()
    for name, content in {
        meta: {fine + b"label_names": [b"cat", b"dog"]},
        train: {b"data": planes[:2], fine + b"labels": [1, 0]},
        test: {b"data": planes[2:], fine + b"labels": [0]},
    }.items():
        (folder / name).write_bytes(pickle.dumps(content, protocol=3))
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    for path in (folder, tmp_path / "cifar.tar.gz"):
        found = read(f"{preset}:{path}")
        keys = [(preset, "train", "dog"), (preset, "train", "cat"), (preset, "test", "cat")]
        assert np.array_equal([found[key] for key in keys], images)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "batches.meta").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="asks to run"):
        read(f"cifar10:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_cifar10c_keeps_a_photos_corruptions_together(tmp_path, load, entries):
    np.save(tmp_path / "labels.npy", np.tile(np.arange(10, dtype=np.uint8), 5))
    np.save(tmp_path / "fog.npy", noise(50, 32, 32, 3))
    np.save(tmp_path / "snow.npy", 255 - noise(50, 32, 32, 3))
    fog, snow = load(f"cifar10c:{tmp_path}").sites
    assert (fog.name, snow.name, fog.classes[0]) == ("fog-0", "snow-0", "airplane")
    assert {(e.group, e.label) for e in entries(fog) if e.group == "3"} == {("3", "cat")}
    trained = [{entry.group for entry in entries(site, "train")} for site in (fog, snow)]
    assert trained[0] == trained[1]
    assert fog.count("train") == 5 * len(trained[0]) < 50


def test_femnist_has_a_site_for_each_writer(tmp_path, load):
    images = noise(2, 28, 28)
    rows = (images.reshape(2, -1) / 255).tolist()
    writers = {"f0001_07": {"x": rows[:1], "y": [10]}, "f0002_11": {"x": rows[1:], "y": [36]}}
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/all_data_0.json").write_text(json.dumps({"user_data": writers}))
    names = [site.name for site in load(f"femnist:{tmp_path}").sites]
    assert names == ["femnist-f0001_07", "femnist-f0002_11"]
    found = read(f"femnist:{tmp_path}", 28)
    assert np.array_equal(found["femnist", "train", "upper-a"][..., 0], images[0])
    assert np.array_equal(found["femnist", "train", "lower-a"][..., 0], images[1])


def test_digits_five(tmp_path):
    grey, colour = noise(2, 28, 28, 1), noise(2, 28, 28, 3)
    one_hot, column = np.eye(10)[[0, 7]], np.array([[0], [7]])
    labels = {"label_train": one_hot, "label_test": one_hot}
    usps = np.empty((2, 2), object)
    for split in range(2):
        usps[split, 0], usps[split, 1] = grey.transpose(0, 3, 1, 2) / 255, column
    svhn = {"X": colour.transpose(1, 2, 3, 0), "y": [[10], [7]]}
    syn = {"train_data": colour, "test_data": colour, "train_label": column, "test_label": column}
    for name, content in {
        "mnist_data": {"train_28": grey, "test_28": grey, **labels},
        "mnistm_with_label": {"train": colour, "test": colour, **labels},
        "svhn_train_32x32": svhn,
        "svhn_test_32x32": svhn,
        "syn_number": syn,
        "usps_28x28": {"dataset": usps},
    }.items():
        savemat(tmp_path / f"{name}.mat", content)
    found = read(f"digits_five:{tmp_path}", 28)
    assert len(found) == 5 * 2 * 2
    for (domain, _, label), pixels in found.items():
        assert (
            pixels == (grey if domain in ("mnist", "usps") else colour)["07".index(label)]
        ).all()


def test_office_caltech_selects_the_shared_classes(folders):
    names = ["amazon/images/back_pack", "amazon/images/stapler"]
    names += ["256_ObjectCategories/003.backpack", "256_ObjectCategories/001.ak47"]
    found = read(f"office_caltech:{folders(dict.fromkeys(names, 1))}")
    assert set(found) == {("amazon", None, "backpack"), ("caltech", None, "backpack")}


def test_pacs_at_any_depth(folders):
    root = folders({"Raw images/kfold/photo/dog": 1, "Raw images/kfold/sketch/dog": 1, "docs": 1})
    assert set(read(f"pacs:{root}")) == {("photo", None, "dog"), ("sketch", None, "dog")}


def test_domainnet_follows_its_lists(folders):
    root = folders({"real/train": 1, "real/bus": 2})
    (root / "real_train.txt").write_text("real/bus/0.png 0\n")
    (root / "real_test.txt").write_text("real/train/0.png 1\n")
    assert set(read(f"domainnet:{root}")) == {("real", "train", "bus"), ("real", "test", "train")}


@pytest.mark.parametrize("preset", ["cifar10", "femnist", "digits_five", "pacs", "domainnet"])
def test_the_wrong_download_is_explained(preset, folders):
    with pytest.raises(InputError, match="holds no"):
        read(f"{preset}:{folders({'a': 1})}")


@pytest.mark.skipif(not find_spec("flwr_datasets"), reason="needs the hub extra")
def test_a_hub_data_set_from_local_files(folders, tmp_path):

    root = folders({"train/cat": 2, "train/dog": 3, "test/cat": 1, "test/dog": 1})
    code = (
        "import json, sys; from fedwild.data.survey import DataOptions, survey;"
        "from fedwild.tasks.classes.reader import LABELLED_IMAGES as READER;"
        "print(json.dumps(survey(sys.argv[1], DataOptions(), READER).to_json()['domains']));"
        "from flwr_datasets.common.telemetry import FLWR_TELEMETRY_ENABLED as on; assert on == '0'"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    printed = subprocess.check_output([sys.executable, "-c", code, f"hub:{root}"], env=offline)
    assert json.loads(printed) == {
        "data": {"n": 7, "per_class": {"cat": 3, "dog": 4}, "splits": {"train": 5, "test": 2}}
    }
