import math

import pytest
import torch

from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from fedwild.privacy.ledger import account_files
from fedwild.runs.trained_model import TrainedModel
from models.ensemble import pooled_logits
from server_app.launching import starting_from

PAIR = ("methods=[deep_ensemble]", "deep_ensemble.size=2")
PRUNED = ("sites.levels=[1,3,5]", "seed=3")


class PowerCut(BaseException):
    pass


def network(run):
    trained = TrainedModel.load(run.folder)
    return trained.model_spec.loaded(trained.weights, torch.device("cpu")).eval()


@pytest.fixture(scope="module")
def ensemble(train):
    return train(*PAIR, *PRUNED)


@pytest.fixture(scope="module")
def loners(train):
    return [train(*PRUNED, f"seed={seed}", "data.seed=3") for seed in (300, 301)]


def test_each_member_is_the_model_that_a_run_of_its_own_gives(ensemble, loners, same_weights):
    apart = {
        f"members.{index}.{name}": each
        for index, run in enumerate(loners)
        for name, each in run.weights.items()
    }
    assert same_weights(ensemble.weights, apart)
    assert not same_weights(*(run.weights for run in loners))


@torch.no_grad()
def test_it_answers_with_the_members_mean_probabilities(ensemble, loners):
    images = torch.rand(5, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    logits = torch.stack([network(run)(images).outputs for run in loners])
    model = network(ensemble)
    answer = model(images)
    torch.testing.assert_close(answer.outputs.softmax(1), logits.softmax(2).mean(0))
    torch.testing.assert_close(answer.outputs.logsumexp(1), logits.logsumexp(2).mean(0))
    torch.testing.assert_close(model.draws(answer.latents), logits)


def test_members_that_are_sure_and_disagree_give_even_odds():
    logits = pooled_logits(torch.tensor([[[200.0, 0.0]], [[0.0, 200.0]]]))
    assert logits.log_softmax(1)[0].tolist() == pytest.approx([-math.log(2)] * 2, abs=1e-4)


def test_sites_describe_themselves_once_and_keep_nothing_afterwards(ensemble):
    assert len(ensemble.messages("dp_descriptors.describe")) == 3
    assert [len(line["members"]) for line in ensemble.folder.metrics()] == [2, 2]
    assert {site["rounds_joined"] for site in ensemble.summary["sites"].values()} == {2}
    assert not list(ensemble.folder.sites_folder.glob("*/work/*"))


def test_a_crash_between_two_members_changes_nothing(train, ensemble, tmp_path, same_weights):
    def cut(request, reply):
        if (request["step"], request["round"], request["config"]["seed"]) == ("train", 2, 301):
            raise PowerCut

    with pytest.raises(PowerCut):
        train(*PAIR, *PRUNED, out=tmp_path, tamper=cut)
    resumed = train(*PAIR, *PRUNED, out=tmp_path, resume=True)
    assert same_weights(resumed.weights, ensemble.weights)


def test_every_members_training_is_charged_within_the_runs_epsilon(train):
    pair = train("recipe=fedavg", "methods=[dp_sgd,deep_ensemble]", "deep_ensemble.size=2")
    (file,) = account_files(pair.folder.sites_folder / "dusk-0")
    members, rounds, epochs = 2, 2, 2
    batches = math.ceil(pair.summary["sites"]["dusk-0"]["train_images"] / 16)
    assert [each.steps for each in file.read().history] == [members * rounds * epochs * batches]
    assert 7.5 < pair.summary["sites"]["dusk-0"]["epsilon"] <= 8


def test_secure_sums_give_the_same_members(train):
    settings = ("recipe=fedavg", "rounds=1", "deep_ensemble.size=2")
    plain = train(*settings, "methods=[deep_ensemble]")
    secure = train(*settings, "methods=[deep_ensemble,secure_sum]")
    torch.testing.assert_close(secure.weights, plain.weights, atol=1e-4, rtol=0)


def test_every_member_is_narrowed_for_a_device_level(train, ensemble):
    run = train(*PAIR, *PRUNED, starting_from(ensemble.folder.path), "model.level=5", "rounds=1")
    for name in ("members.0.backbone.4.weight", "members.1.backbone.4.weight"):
        assert len(run.weights[name]) < len(ensemble.weights[name])
    answer = network(run)(torch.zeros(1, 3, 12, 12))
    assert network(run).draws(answer.latents).shape == (2, 1, 3)


def test_a_score_model_for_each_member_is_refused():
    with pytest.raises(InputError, match=r"foogd\.schedule=frozen"):
        compose_config(["recipe=foogd", *PAIR])
