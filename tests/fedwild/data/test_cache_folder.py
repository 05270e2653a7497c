"""The cache's cap, its clearing, and who may read it."""

import json
import os
import subprocess
import sys

import pytest

from fedwild import cache_folder
from fedwild.data.cache import build_once
from fedwild.encoders import store

HEX = "0123456789abcdef"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def new_process():
    cache_folder._opened.cache_clear()


def add(cache, digit, size=1000):
    def fill(folder):
        (folder / "pixels.u8").write_bytes(bytes(size))

    return build_once(cache / "images" / (digit * 16), fill, cache)


def kept(cache):
    return "".join(sorted(each.parent.name[0] for each in cache.rglob("pixels.u8")))


def test_the_least_recently_used_go_when_the_cap_is_passed(cache, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE_GB", "0.0000035")
    for when, digit in enumerate("abc"):
        os.utime(add(cache, digit), (when, when))
    add(cache, "a")
    new_process()
    add(cache, "d")
    assert kept(cache) == "acd"
    add(cache, "e", size=2000)
    assert kept(cache) == "de"


def test_a_run_keeps_what_it_uses_even_above_the_cap(cache, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE_GB", "0")
    for digit in "abc":
        add(cache, digit)
    assert kept(cache) == "abc"


def test_what_another_process_uses_is_neither_evicted_nor_cleared(cache, monkeypatch, command):
    used, _ = add(cache, "a"), add(cache, "b")
    new_process()
    script = (
        "import sys, pathlib; from fedwild.cache_folder import use\n"
        "use(*map(pathlib.Path, sys.argv[1:])); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, cache, used], **pipes) as other:
        other.stdout.readline()
        monkeypatch.setenv("FEDWILD_CACHE_GB", "0")
        add(cache, "c")
        assert kept(cache) == "ac"
        code, _, errors = command("cache", "--clear")
        assert (code, kept(cache), "a running command uses them" in errors) == (0, "a", True)
    command("cache", "--clear")
    assert kept(cache) == ""


def test_clearing_leaves_only_encoders_and_a_run_makes_the_rest_again(cache, train, command):
    first = train("recipe=pretrained", "rounds=1")
    before = json.loads(command("cache", "--json")[1])
    assert before["kinds"].keys() == {"images", "features", "encoders"}
    assert before["kinds"]["images"] > 240 * first.folder.config().data.image_size ** 2 * 3

    after = json.loads(command("cache", "--clear", "--json")[1])
    assert (after["bytes"], after["freed_bytes"]) == (0, before["bytes"])
    left = {each for each in cache.rglob("*") if each.is_file() and each.stat().st_size}
    assert left == {store.file_of(first.folder.config().model.resolved.digest)}
    again = train("recipe=pretrained", "rounds=1")
    assert again.folder.model_file.read_bytes() == first.folder.model_file.read_bytes()


def test_a_sites_cache_is_cleared_and_its_records_stay(command, tmp_path):
    add(tmp_path / "cache", "a", size=2_000_000)
    (tmp_path / "egress.jsonl").write_text("{}")
    assert "holds 2.0 MB" in command("cache", tmp_path)[1]
    assert "Freed 2.0 MB" in command("cache", tmp_path, "--clear")[1]
    assert (kept(tmp_path), (tmp_path / "egress.jsonl").read_text()) == ("", "{}")
    assert command("cache", tmp_path / "nowhere")[0] == 2


def test_a_home_folder_as_the_cache_loses_and_changes_nothing_else(cache, command, monkeypatch):
    names = ["notes.txt", "images/cat.png", f"images/{HEX}/a.npy", f"features/{HEX}/notes.txt"]
    names += ["demo-1/talk.pdf", "converted/old/images.zip", "elsewhere/pixels.u8"]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text(name)
    (cache / "images" / ("f" * 16)).symlink_to(cache / "elsewhere")
    modes = {each: each.stat().st_mode for each in [cache, *cache.rglob("*")]}

    monkeypatch.setenv("FEDWILD_CACHE_GB", "0")
    own = add(cache, "a")
    assert command("cache", "--clear")[0] == 0
    assert not own.exists()
    assert {each: each.stat().st_mode for each in modes} == modes
    assert [(cache / name).read_text() for name in names] == names


def test_an_open_cache_is_closed_when_it_is_next_used(cache):
    add(cache, "a"), add(cache, "b"), store.put(b"weights")
    (cache / cache_folder.LOCK_FILE).unlink()
    for each in [cache, *cache.rglob("*")]:
        each.chmod(0o755 if each.is_dir() else 0o644)
    add(cache, "a")
    assert [each for each in [cache, *cache.rglob("*")] if each.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("cap", ["20GB", "-1", "nan"])
def test_a_cap_that_is_no_number_is_refused(cache, command, monkeypatch, cap):
    monkeypatch.setenv("FEDWILD_CACHE_GB", cap)
    code, _, errors = command("cache")
    assert (code, "Give gigabytes" in errors) == (2, True)
