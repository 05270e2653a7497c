import hashlib
import json
import shlex
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from fedwild.errors import InputError
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from server_app.launching import config_for, starting_from
from server_app.parent import Parent


class PowerCut(BaseException):
    pass


def digests(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.fixture(scope="module")
def parent(train):
    return train("recipe=fedavg", "methods=[dp_descriptors]")


@pytest.fixture
def go_on(train, parent):
    def go_on(*overrides, **options):
        return train("recipe=fedavg", starting_from(parent.folder.path), *overrides, **options)

    return go_on


def test_training_starts_from_the_parents_weights_and_leaves_it_alone(go_on, parent, same_weights):
    before = digests(parent.folder.path)
    run = go_on("rounds=1")
    assert all(
        same_weights(sent["weights"], parent.weights) for _, sent, _ in run.messages("train")
    )
    assert not same_weights(run.weights, parent.weights)
    assert run.summary["parent"]["run"] == parent.summary["run"] != run.summary["run"]
    assert digests(parent.folder.path) == before


def test_the_command_takes_the_parents_config_and_keeps_its_splits(command, parent, tmp_path):
    code, _, _ = command(
        "run", "--from", parent.folder.path, "rounds=0", "seed=7", "--out", tmp_path
    )
    assert code == 0
    child = RunFolder(tmp_path)
    assert (child.config().seed, child.config().data_seed) == (7, 0)
    assert child.summary()["rounds"] == 0
    assert child.summary()["domains"] == parent.summary["domains"]


def test_another_recipe_keeps_the_data_and_the_model(parent):
    config = config_for([starting_from(parent.folder.path), "recipe=default"])
    assert "dapperfl" in config.methods
    assert config.model == parent.folder.config().model
    assert config.data.path == parent.folder.config().data.path


def test_epsilon_goes_on_from_the_parents(go_on, parent):
    before = parent.summary["sites"]["dusk-0"]["epsilon"]
    run = go_on("rounds=1", "methods=[dp_descriptors]")
    assert run.summary["sites"]["dusk-0"]["epsilon"] > 1.3 * before > 0
    assert run.summary["parent"]["same_ledgers"]


def test_a_run_that_spends_nothing_does_not_say_that_nothing_was_ever_spent(go_on, parent):
    run = go_on("rounds=0", "methods=[dp_descriptors]")
    assert not any(b"descriptor" in reply for _, _, reply in run.traffic)
    assert run.summary["privacy"]["covered_by_dp"] == []
    page, before = run.folder.report_file.read_text("utf-8"), parent.summary["sites"]["dusk-0"]
    assert f"sites spent ε = {before['epsilon']:.2f}" in page
    assert "ε = 0.00" not in page


def test_a_private_run_is_told_that_its_parent_was_not(train):
    path = train("recipe=fedavg", "rounds=1", "model.norm=group").folder.path
    parent = Parent(
        str(path), config_for([starting_from(path), "methods=[dp_sgd]"]), simulated=True
    )
    assert "trained without DP" in next(parent.warnings())
    assert parent.record["private_weights"] is False


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.width=0.5", r"model\.width=0\.19, and this run 0\.5"),
        ("model=resnet10", r"model\.name=small_cnn"),
        ("classes=[down,across]", r"Its classes are \[across,checks,down\]"),
        ("data.holdout=dusk", "trained on 'dusk'"),
        ("methods=[deep_ensemble]", "Leave deep_ensemble as in that run"),
    ],
)
def test_a_run_that_does_not_fit_is_refused_before_it_starts(go_on, tmp_path, override, cause):
    with pytest.raises(InputError, match=cause):
        go_on(override, out=tmp_path)
    assert not RunFolder(tmp_path).summary_file.exists()


def test_new_images_are_welcome_and_new_classes_need_a_word(
    go_on, stripes, write_stripes, tmp_path
):
    data = shutil.copytree(stripes, tmp_path / "data")
    write_stripes(data / "dusk" / "aslant", "down", "dusk", 10)
    with pytest.raises(InputError, match=r"classes that its model lacks: .?aslant"):
        go_on(f"data.path={data}")
    run = go_on(f"data.path={data}", "rounds=1", "classes=[across,checks,down]")
    assert run.summary["classes"] == ["across", "checks", "down"]


def test_only_a_finished_run_can_be_a_parent(command, train, tmp_path):
    code, _, error = command("run", "--from", tmp_path)
    assert (code, "is not a run" in error) == (2, True)
    RunFolder(tmp_path).write_summary("0", "failed")
    code, _, error = command("run", "--from", tmp_path)
    assert (code, "its status is 'failed'" in error) == (2, True)
    with pytest.raises(InputError, match="untrained"):
        train("recipe=fedavg", "rounds=0")


def test_resuming_no_longer_needs_the_parent(train, go_on, parent, tmp_path, same_weights):
    def cut(request, reply):
        if request["round"] == 2:
            raise PowerCut

    copy = shutil.copytree(parent.folder.path, tmp_path / "parent")
    settings = ("recipe=fedavg", starting_from(copy))
    with pytest.raises(PowerCut):
        train(*settings, out=tmp_path / "run", tamper=cut)
    shutil.rmtree(copy)
    resumed = train(*settings, out=tmp_path / "run", resume=True)
    assert same_weights(resumed.weights, go_on().weights)
    assert resumed.summary["parent"]["run"] == parent.summary["run"]


def test_a_narrower_level_starts_from_the_strongest_filters(go_on, parent):
    run = go_on("model.level=5", "rounds=1")
    full = parent.weights["backbone.0.weight"]
    first = run.messages("train")[0][1]["weights"]["backbone.0.weight"]
    strongest = full.abs().sum(dim=(1, 2, 3)).topk(len(first)).indices.sort().values
    assert len(first) < len(full)
    assert torch.equal(first, full[strongest])
    with pytest.raises(InputError, match="can only be narrowed"):
        go_on(starting_from(run.folder.path), "model.level=2")


def test_a_level_without_a_neck_gets_detectors_of_its_own_width(train):
    settings = ("recipe=fedavg", "rounds=1", "model.neck=null")
    parent = train(*settings)
    run = train(*settings, "model.level=4", starting_from(parent.folder.path))
    narrow = TrainedModel.load(run.folder)
    width = load_file(run.folder.model_file)["head.weight"].shape[1]
    assert width < parent.weights["head.weight"].shape[1]
    assert narrow.model_spec.skeleton().latent_size == width
    assert "thresholds" in narrow.guard


def test_a_run_whose_server_is_gone_does_not_pass_for_running(train, tmp_path):
    folder, seen = RunFolder(tmp_path), []

    def cut(request, reply):
        if request["step"] == "train":
            seen.append(folder.summary()["status"])
            folder.note_interruption()
            seen.append(json.loads(folder.summary_file.read_text())["status"])
            raise PowerCut

    with pytest.raises(PowerCut):
        train("recipe=fedavg", out=tmp_path, tamper=cut)
    assert seen == ["running", "running"]
    assert folder.summary()["status"] == "interrupted"
    folder.note_interruption()
    assert json.loads(folder.summary_file.read_text())["status"] == "interrupted"


def test_a_server_reads_the_parents_config_from_its_own_disk(parent, tmp_path):
    from server_app.app import _read_run_config

    overrides = shlex.join([starting_from(parent.folder.path), "rounds=1"])
    settings = {"overrides": overrides, "config": "", "out": str(tmp_path), "resume": False}
    config, _, _ = _read_run_config(SimpleNamespace(run_config=settings), simulated=True)
    assert (config.rounds, config.model) == (1, parent.folder.config().model)
    assert config.start_from == str(parent.folder.path)
