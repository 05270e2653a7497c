"""What FedWild stores is its owner's alone, whatever the umask."""

import os
import shutil
import stat

import pytest

import fedwild
from fedwild.installation import ROOT
from fedwild.storage import private_folder


@pytest.fixture(autouse=True)
def open_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    earlier = os.umask(0)
    yield
    assert os.umask(earlier) == 0, "the caller's own umask is left as it was"


def open_to_others(folder):
    return [
        str(each.relative_to(folder))
        for each in [folder, *folder.rglob("*")]
        if stat.S_IMODE(each.stat().st_mode) != (0o700 if each.is_dir() else 0o600)
    ]


def open_up(folder):
    for each in [folder, *folder.rglob("*")]:
        each.chmod(0o755 if each.is_dir() else 0o644)
    return folder


def test_a_run_its_sites_its_monitor_and_the_cache(command, small_overrides, stripes, tmp_path):
    run, states, watch = tmp_path / "run", tmp_path / "states", tmp_path / "watch"
    overrides = small_overrides("recipe=pretrained", "methods=[fedrep]", f"sites.state={states}")
    for words in (
        ("run", *overrides, "rounds=1", "--out", run),
        ("report", run),
        ("monitor", run, stripes / "rust", "--reference", stripes / "dusk"),
        ("monitor", run, stripes / "rust", "--reference", stripes / "dusk", "--state", watch),
    ):
        code, _, errors = command(*words)
        assert code == 0, errors
    for folder in (run, states, watch, tmp_path / "cache"):
        assert open_to_others(folder) == []

    shutil.rmtree(tmp_path / "cache")
    fedwild.load(run).predict(stripes / "zoo")
    assert open_to_others(tmp_path / "cache") == []


def test_a_study(command, small_overrides, tmp_path):
    overrides = small_overrides("recipe=fedavg", "rounds=1")
    overrides.remove("data.holdout=zoo")
    code, _, errors = command("holdout", *overrides, "--domains=zoo", "--out", tmp_path / "study")
    assert code == 0, errors
    assert open_to_others(tmp_path / "study") == []


def test_earlier_site_state_is_closed_and_its_neighbours_are_left(train, tmp_path):
    states = open_up(shutil.copytree(ROOT / "tests/stored/0.1.0/finished/sites", tmp_path / "s"))
    (states / "dusk-0" / "notes.txt").touch()
    train("recipe=fedavg", "rounds=1", f"sites.state={states}")
    assert open_to_others(states / "dusk-0") == ["notes.txt"]
    assert open_to_others(states / "zoo") == []


def test_an_earlier_run_is_closed_when_it_is_resumed(train, tmp_path):
    run = open_up(train("recipe=fedavg", "rounds=1").folder.path)
    train("recipe=fedavg", "rounds=1", out=run, resume=True)
    assert open_to_others(run) == []


def test_no_link_is_followed_out_of_a_folder(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").touch()
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "folder").symlink_to(tmp_path / "outside")
    (tmp_path / "run" / "file").symlink_to(tmp_path / "outside" / "file")
    with private_folder(tmp_path / "run", "*"):
        assert open_to_others(tmp_path / "outside") == [".", "file"]
