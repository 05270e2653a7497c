import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from fedwild.data import reader as contract
from fedwild.errors import FedWildError


@pytest.fixture
def root(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    return folders({"a": 3, "b": 3})


@pytest.fixture
def decodes(monkeypatch):
    paths, decode_file = [], contract.decode_file

    def recording(files, path, options):
        paths.append(path)
        return decode_file(files, path, options)

    monkeypatch.setattr(contract, "decode_file", recording)
    return paths


def test_simultaneous_and_later_runs_decode_once(root, load, decodes):
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(load, [root] * 3))
    assert {run.sites[0].fingerprint for run in runs} == {load(root).sites[0].fingerprint}
    assert len(decodes) == 6


def test_only_changed_files_are_decoded_again(root, load, decodes, contents, picture):
    earlier = load(root).sites[0]
    held, before = contents(earlier), (root / "a/0.png").stat()
    Image.fromarray(picture("new")).save(root / "a/0.png")
    os.utime(root / "a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "b/1.png").unlink()
    now = {pixels for split in contents(load(root).sites[0]).values() for _, pixels in split}
    assert decodes[6:] == ["a/0.png"]
    assert now == {bytes(picture(name)) for name in ("new", "a/1", "a/2", "b/0", "b/2")}
    assert contents(earlier) == held


def test_memory_holds_a_batch_and_never_the_data_set(root, folders, load):
    folders({"a": 50, "b": 50})
    tracemalloc.start()
    try:
        examples = load(root, image_size=512).sites[0].examples("train", ["a", "b"])
        read = sum(examples.pixels(np.array([i])).nbytes for i in range(len(examples)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < read / 5


def test_decoding_settings_have_their_own_cache(root, load, decodes):
    for options in ({}, {"image_size": 16}, {"intensity_range": (0, 9)}, {"val_share": 0.3}):
        load(root, **options)
    assert len(decodes) == 18


@pytest.mark.parametrize("name", ["pixels.u8", "facts.npy", "index.json"])
def test_a_damaged_cache_is_rebuilt(name, root, load, contents, tmp_path):
    held = contents(load(root).sites[0])
    [file] = (tmp_path / "cache").rglob(name)
    os.truncate(file, 10)
    assert contents(load(root).sites[0]) == held


def test_an_interrupted_build_leaves_nothing(root, load, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(contract, "decode_file", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load(root)
    assert not list((tmp_path / "cache").rglob("pixels.u8"))


def test_other_users_cannot_read_the_images(root, load, tmp_path):
    load(root)
    [file] = (tmp_path / "cache").rglob("pixels.u8")
    assert file.parent.stat().st_mode & 0o077 == 0


def test_an_unusable_cache_folder_is_explained(root, load, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    with pytest.raises(FedWildError, match="set FEDWILD_CACHE"):
        load(root)
    (tmp_path / "cache").unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(FedWildError, match=r"Lower data\.image_size"):
        load(root)
