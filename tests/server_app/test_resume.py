import errno
import functools
import shutil

import pytest

from fedwild.errors import FedWildError, InputError
from fedwild.runs.folder import RunFolder
from server_app import checkpoint
from tests.conftest import PowerCut
from tests.scenarios.test_every_recipe import RECIPES_WITH_ROUNDS

CUT_ANYWHERE = ("default", "private")


def cut_at(step, round_number):
    def tamper(request, reply):
        if (request["step"], request["round"], request["site"]) == (step, round_number, "paper-0"):
            raise PowerCut

    return tamper


def without_timing(lines):
    return [{key: line[key] for key in line.keys() - {"seconds", "usage"}} for line in lines]


@pytest.fixture(scope="module")
def unbroken_run(train):
    return functools.cache(train)


@pytest.mark.parametrize(
    ("recipe", "step", "round_number"),
    [
        *((recipe, None, None) for recipe in RECIPES_WITH_ROUNDS if recipe not in CUT_ANYWHERE),
        *((recipe, "train", 3) for recipe in CUT_ANYWHERE),
        ("default", "enrol", 0),
        ("default", "dp_descriptors.describe", 1),
        ("default", "foogd.fit", 2),
        ("default", "calibration.count", 3),
        ("private", "enrol", 0),
        ("private", "evaluate", 3),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one_and_spends_no_more(
    train, train_and_resume, unbroken_run, tmp_path, recipe, step, round_number
):
    settings = (
        f"recipe={recipe}",
        "rounds=3",
        "privacy.budget=" + ("8" if recipe == "private" else "1"),
    )
    if step is None:
        unbroken, resumed = train_and_resume(*settings)
    else:
        unbroken = unbroken_run(*settings)
        with pytest.raises(PowerCut):
            train(*settings, out=tmp_path, tamper=cut_at(step, round_number))
        resumed = train(*settings, out=tmp_path, resume=True)

    assert resumed.folder.model_file.read_bytes() == unbroken.folder.model_file.read_bytes()
    assert resumed.folder.guard_file.read_bytes() == unbroken.folder.guard_file.read_bytes()
    assert without_timing(resumed.folder.metrics()) == without_timing(unbroken.folder.metrics())
    spent = [
        [site["epsilon"] for site in run.summary["sites"].values()] for run in (resumed, unbroken)
    ]
    assert spent[0] == spent[1]
    assert [len(line["contributed"]) for line in unbroken.folder.metrics()] == [3] * 3
    assert not [text for text in unbroken.summary["warnings"] if "went without" in text]


@pytest.fixture
def broken(train, tmp_path):
    with pytest.raises(PowerCut):
        train("recipe=fedavg", "rounds=3", out=tmp_path / "run", tamper=cut_at("train", 3))
    return RunFolder(tmp_path / "run")


def test_a_line_that_the_crash_cut_short_is_written_again(train, broken):
    broken.metrics_file.write_bytes(broken.metrics_file.read_bytes()[:-20])
    run = train("recipe=fedavg", "rounds=3", out=broken.path, resume=True)
    assert [line["round"] for line in run.folder.metrics()] == [1, 2, 3]


def test_a_changed_config_is_refused_by_name_and_nothing_is_lost(train, broken):
    before = {path: path.read_bytes() for path in broken.path.iterdir() if path.is_file()}
    with pytest.raises(InputError, match=r"train\.lr was 0\.05 and is now 0\.5"):
        train("recipe=fedavg", "rounds=3", "train.lr=0.5", out=broken.path, resume=True)
    with pytest.raises(InputError, match="Add --resume"):
        train("recipe=fedavg", "rounds=3", out=broken.path)
    assert before == {path: path.read_bytes() for path in before}


def test_a_damaged_checkpoint_is_refused(train, broken):
    content = bytearray(broken.checkpoint_file.read_bytes())
    content[len(content) // 2] ^= 1
    broken.checkpoint_file.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        train("recipe=fedavg", "rounds=3", out=broken.path, resume=True)


def test_changed_data_is_refused(train, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    settings = ("recipe=fedavg", f"data.path={data}")
    with pytest.raises(PowerCut):
        train(*settings, out=tmp_path / "run", tamper=cut_at("train", 2))
    (data / "dusk" / "down" / "0.png").unlink()
    with pytest.raises(InputError, match="data has changed"):
        train(*settings, out=tmp_path / "run", resume=True)


def test_a_full_disk_is_named_and_loses_no_finished_round(
    train, tmp_path, monkeypatch, same_weights
):
    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(request, reply):
        if request["round"] == 2:
            monkeypatch.setattr(checkpoint, "write_atomically", full_disk)

    with pytest.raises(FedWildError, match="No space left on device"):
        train("recipe=fedavg", out=tmp_path, tamper=fill_disk)
    monkeypatch.undo()
    resumed = train("recipe=fedavg", out=tmp_path, resume=True)
    assert {request["round"] for request, _, _ in resumed.messages("train")} == {2}
    assert same_weights(resumed.weights, train("recipe=fedavg").weights)


def test_nothing_overwrites_a_finished_run(train, tmp_path):
    model = train("recipe=fedavg", out=tmp_path).folder.model_file
    written = model.stat().st_mtime_ns
    with pytest.raises(InputError, match="holds a finished run"):
        train("recipe=fedavg", out=tmp_path)
    assert train("recipe=fedavg", out=tmp_path, resume=True).traffic == []
    assert model.stat().st_mtime_ns == written
