"""A model for each site, or for each cluster of sites."""

import json

import pytest
import torch

import fedwild
from fedwild.errors import InputError
from fedwild.messages.wire import unnest
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from tests.conftest import PowerCut

LONGER = ("rounds=5", "train.batch_size=8", "model.width=0.3")


def personal_folder(run, site):
    return run.folder.sites_folder / site / "personal" / run.summary["run"]


@pytest.mark.parametrize("recipe", ["fedrep", "finetune", "ifca"])
def test_sites_that_disagree_each_get_a_model_that_suits_them(train, rival_labels, command, recipe):
    strong = ["finetune.lr_share=1"] * (recipe == "finetune")
    run = train(f"recipe={recipe}", *rival_labels, *LONGER, *strong)

    score, data = run.summary["all_seen"], rival_labels[0].partition("=")[2]
    assert score["metrics"]["accuracy"] > 0.95
    assert score["shared_metrics"]["accuracy"] < 0.75, "no one model can serve both"
    assert "As the site uses it" in run.folder.report_file.read_text()
    for site, own, other in (("east-0", "east", "west"), ("west-1", "west", "east")):
        result = json.loads(command("evaluate", personal_folder(run, site), data, "--json")[1])
        accuracy = {name: each["metrics"]["accuracy"] for name, each in result["domains"].items()}
        assert accuracy[own] > 0.95 > 0.5 > accuracy[other]
        assert (result["n"], result["already_seen"]["checked"]) == (score["n"], "all")


def test_ifca_finds_the_planted_clusters_and_averages_within_each(train, rival_labels):
    run = train("recipe=ifca", *rival_labels, *LONGER)

    clusters = run.summary["clusters"]
    assert clusters["east-0"] == clusters["east-1"] != clusters["west-0"] == clusters["west-1"]
    last = [each for each in run.messages("train") if each[0]["round"] == 5]
    west = [
        (r["count"], sent["weights"]["head.bias"]) for r, _, sent in last if "west" in r["site"]
    ]
    expected = sum(count * bias for count, bias in west) / sum(count for count, _ in west)
    stored = unnest(run.messages("evaluate")[0][1]["others"], clusters["west-0"])
    torch.testing.assert_close(stored["head.bias"], expected)
    assert (
        fedwild.load(run.folder.models_folder / clusters["west-0"]).classes
        == run.summary["classes"]
    )


@pytest.mark.parametrize("settling", [1, 3])
def test_a_site_in_the_wrong_cluster_moves_by_its_loss_once_they_have_settled(
    train, rival_labels, monkeypatch, settling
):
    wrong = {"east-0": 0, "east-1": 0, "east-2": 0, "west-0": 0, "west-1": 1, "west-2": 1}
    monkeypatch.setattr("strategies.methods.ifca.first_clusters", lambda *_: wrong)
    own = ("data.sites_per_domain=3", f"ifca.settling_rounds={settling}")
    run = train("recipe=ifca", *rival_labels, *LONGER, *own)
    choices = [line["clusters"]["west-0"] for line in run.folder.metrics()]
    assert choices[: 1 + settling] == [0] * (1 + settling)
    assert choices[-1] == 1


@pytest.mark.parametrize("extra", [[], ["methods=[secure_sum]"], ["methods=[dapperfl]"]])
def test_fedbn_layers_never_leave_and_differ_by_site(train, extra):
    run = train("recipe=fedbn", "without=[bn_recalibration]", "sites.levels=[1,4]", *extra)

    first = run.messages("train")[0][1]["weights"]
    layer = [f"backbone.2.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    assert all(run.weights[name].equal(first[name]) for name in layer)
    assert not run.weights["backbone.0.weight"].equal(first["backbone.0.weight"])
    dusk, rust = (
        TrainedModel.load(RunFolder(personal_folder(run, site))) for site in ("dusk-0", "rust-0")
    )
    assert not any(dusk.weights[name].equal(rust.weights[name]) for name in layer)
    assert dusk.weights["backbone.0.weight"].equal(run.weights["backbone.0.weight"])


def test_under_fedrep_the_shared_head_does_not_shape_the_encoder(train):
    def other_head(request, reply):
        if request["step"] == "train" and request["round"] == 1:
            return reply | {"weights": reply["weights"] | {"head.bias": torch.tensor([1.0, 0, -1])}}
        return None

    plain = ("recipe=fedrep", "train.max_grad_norm=null")
    usual, changed = train(*plain).weights, train(*plain, tamper=other_head).weights
    assert not usual["head.bias"].equal(changed["head.bias"])
    # The largest update is summed last, so another head can move a sum's last bit.
    torch.testing.assert_close(usual["neck.weight"], changed["neck.weight"], atol=1e-6, rtol=0)


def test_commands_that_need_a_whole_run_say_what_a_personal_model_is_for(train, command, tmp_path):
    own, out = personal_folder(train("recipe=fedrep"), "dusk-0"), ("--out", tmp_path / "new")
    for arguments in (("run", "--from", own, *out), ("report", own)):
        code, _, errors = command(*arguments)
        assert code == 2
        assert "a model that a site or a cluster keeps" in errors
    assert not (tmp_path / "new").exists()


def test_a_personal_model_outlasts_a_cut_after_the_site_has_forgotten_the_run(train, tmp_path):
    def cut(request, reply):
        if (request["step"], request["site"]) == ("evaluate", "rust-0"):
            raise PowerCut

    with pytest.raises(PowerCut):
        train("recipe=fedrep", out=tmp_path, tamper=cut)
    resumed, unbroken = train("recipe=fedrep", out=tmp_path, resume=True), train("recipe=fedrep")
    first, second = (
        personal_folder(run, "dusk-0") / "model.safetensors" for run in (resumed, unbroken)
    )
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("method", ["finetune", "bn_adapt"])
def test_noised_metrics_cannot_cover_a_model_that_one_image_changes(method):
    with pytest.raises(InputError, match="no noise covers"):
        compose_config(["recipe=private", f"methods=[{method}]"])
