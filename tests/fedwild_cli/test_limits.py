"""Inputs and settings at the machine's limits end in a message, never in a traceback."""

import io
import json
import os
import sys
import tracemalloc
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from fedwild.data import reader
from fedwild.data.files import Archive, Folder, Unreadable
from fedwild.errors import FedWildError

STORED_RUN = Path(__file__).parents[1] / "stored/0.1.0/finished"


@pytest.fixture
def photos(tmp_path, write_stripes):
    for pattern in ("across", "down"):
        write_stripes(tmp_path / "photos" / pattern, pattern, "rust", 3)
    return tmp_path / "photos"


def inspected(command, path):
    code, out, _ = command("inspect", path, "--json")
    assert code == 0
    found = json.loads(out)
    problems = {each["path"]: each["problem"] for each in found["problems"]}
    return sum(domain["n"] for domain in found["domains"].values()), problems


def test_folders_that_are_nested_too_deeply_are_named_and_the_rest_is_read(photos, command):
    folders = [photos / "down" / ("d/" * depth) for depth in range(1, 1201)]
    try:
        for folder in folders:
            folder.mkdir()
        count, problems = inspected(command, photos)
        code, out, said = command("predict", STORED_RUN, photos, "--format", "jsonl")
    finally:
        for folder in reversed(folders):  # pytest's own removal would overflow the stack.
            folder.rmdir()
    [(path, problem)] = problems.items()
    assert (count, path) == (6, "down" + "/d" * 64)
    assert "nested more than 64 folders" in problem
    assert (code, len(out.splitlines())) == (2, 6)
    assert problem in said


def test_the_same_in_a_zip(photos, command):
    with zipfile.ZipFile(photos.with_suffix(".zip"), "w") as archive:
        for path in photos.rglob("*.png"):
            archive.write(path, path.relative_to(photos))
        archive.writestr("down/" + "d/" * 1200 + "a.png", "too deep")
    count, problems = inspected(command, photos.with_suffix(".zip"))
    assert (count, list(problems)) == (6, ["down" + "/d" * 64])


def test_a_chain_of_doubled_links_ends(photos, tmp_path, command):
    chain = [photos / "down", *(tmp_path / str(step) for step in range(50))]
    for folder, following in pairwise(chain):
        following.mkdir()
        (folder / "a").symlink_to(following)
        (folder / "b").symlink_to(following)
    (photos / "down/itself.png").symlink_to("itself.png")
    count, problems = inspected(command, photos)
    assert count == 6
    assert "a link within links" in problems["down/b/a"]
    assert "down/itself.png" in problems


def test_many_links_may_lead_to_one_folder(photos, tmp_path):
    for site in range(20):
        (tmp_path / f"sites/{site}").mkdir(parents=True)
        (tmp_path / f"sites/{site}/images").symlink_to(photos)
    files = Folder(tmp_path / "sites")
    assert (sum(path.endswith(".png") for path in files.walk()), files.skipped) == (120, {})


@pytest.mark.parametrize("name", ["down/large.png", "down/IM0001", "down/large.dcm"])
def test_a_large_zip_entry_is_not_unpacked_to_learn_that_it_is_no_image(
    name, photos, command, monkeypatch
):
    with zipfile.ZipFile(photos.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in photos.rglob("*.png"):
            archive.write(path, path.relative_to(photos))
        archive.writestr(name, bytes(1 << 24))
    sizes, read = [], zipfile.ZipExtFile.read

    def counted(file, size=-1):
        sizes.append(len(content := read(file, size)))
        return content

    monkeypatch.setattr(zipfile.ZipExtFile, "read", counted)
    assert inspected(command, photos.with_suffix(".zip"))[0] == 6
    assert 0 < sum(sizes) < 1 << 20


def test_bzip2_is_unpacked_no_further_than_it_is_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a", bytes(1 << 24))
    assert peak_bytes(lambda: Archive(path).open("a", 1 << 24).read(100)) < 1 << 22


def test_lzma_is_unpacked_a_little_at_a_time(tmp_path):
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a", b"".join(rng.bytes(4096) + bytes(1 << 20) for _ in range(24)))
    # Its dictionary alone takes 8 MiB.
    assert peak_bytes(lambda: Archive(path).open("a", 1 << 25).read(1 << 17)) < 1 << 24


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("packing", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("size", [100, 100_000])
def test_either_gives_the_files_bytes_and_notices_damage(packing, size, tmp_path):
    content = np.random.default_rng(0).bytes(size)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", packing) as archive:
        archive.writestr("a", content)
    assert Archive(path).open("a", size).read() == content
    path.write_bytes((whole := path.read_bytes())[:90] + bytes(8) + whole[98:])
    with pytest.raises(Unreadable, match="cannot be unpacked"):
        Archive(path).open("a", size).read()


@pytest.mark.parametrize("packing", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
def test_a_large_zip_entry_reads_like_a_file(packing, tmp_path):
    runs = np.random.default_rng(0).integers(1, 256, 90_000, np.uint8)
    content = runs.repeat(100).tobytes()
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", packing) as archive:
        archive.writestr("a", content)
    with Archive(path).open("a", len(content)) as file:
        assert file.seek(0, io.SEEK_END) == file.tell() == len(content)
        for start in (8_999_990, 5, 8_000_000, 5_000_000, 0):
            file.seek(start)
            assert file.read(100) == content[start : start + 100]
        assert file.read() == content[100:]
    path.write_bytes((whole := path.read_bytes())[:90] + bytes(8) + whole[98:])
    with pytest.raises(Unreadable, match="cannot be unpacked"):
        Archive(path).open("a", len(content)).read()


@pytest.mark.parametrize(
    "setting",
    ["threads=100000", "workers=100000", "data.image_size=100000", f"train.batch_size={10**20}"],
)
def test_a_setting_beyond_any_machine_is_refused_by_name(setting, command, tmp_path):
    code, _, said = command("run", setting, "--out", tmp_path / "run")
    assert code == 2
    assert setting.partition("=")[0] in said


def allocate_too_much(*_, **__):
    """No address space has room for it, so nothing is filled."""
    torch.empty(1 << 60, dtype=torch.uint8)


def test_a_site_that_runs_out_of_memory_says_what_to_lower(train, monkeypatch, capsys):
    monkeypatch.setattr(torch.Tensor, "backward", allocate_too_much)
    with pytest.raises(FedWildError, match=r"out of memory\. Lower train\.batch_size"):
        train("recipe=fedavg", "rounds=1")
    assert "Traceback" not in capsys.readouterr().err


@pytest.mark.parametrize("allocate", [allocate_too_much, lambda *_: np.empty(1 << 60, np.uint8)])
def test_so_does_a_command(allocate, photos, command, monkeypatch):
    monkeypatch.setattr(torch.nn.Conv2d, "forward", allocate)
    code, _, said = command("predict", STORED_RUN, photos)
    assert code == 1
    assert "out of memory. Lower" in said


def test_a_file_that_memory_cannot_hold_is_named_and_not_taken_for_damaged(
    photos, command, monkeypatch
):
    def decode_file(files, path, spec, decode=reader.decode_file):
        return np.empty(1 << 60, np.uint8) if path == "down/1.png" else decode(files, path, spec)

    with monkeypatch.context() as patch:
        patch.setattr(reader, "decode_file", decode_file)
        code, _, said = command("inspect", photos)
        assert code == 1
        assert f"{photos}/down/1.png is too large to decode" in said
        code, out, said = command("predict", STORED_RUN, photos, "--format", "jsonl")
        assert (code, len(out.splitlines())) == (2, 5)
        assert "down/1.png: too large to decode" in said
    assert inspected(command, photos) == (6, {})


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
@pytest.mark.parametrize(("form", "buffering"), [("table", -1), ("csv", 1), ("jsonl", -1)])
def test_predictions_that_go_to_a_full_disk(form, buffering, photos, command, monkeypatch):
    with Path("/dev/full").open("w", buffering) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        code, _, said = command("predict", STORED_RUN, photos, "--format", form)
    assert code == 1
    assert "the disk is full" in said
