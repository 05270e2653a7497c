from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.stats import trim_mean

from fedwild.config.schema import method_options_type
from fedwild.discovery import load_part
from fedwild.errors import InputError
from fedwild.messages.updates import Update, UpdateSum, floats
from fedwild.messages.wire import add_into
from fedwild.training.sketches import empty_sums, group_sums
from models.heads import PrototypeHead
from strategies.contracts import RoundResult
from strategies.methods.prototypes import PooledCentres

CHANGES = torch.randn(10, 4, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def stage(name, **options):
    [made] = load_part("strategies.methods", name, "method").stages(
        method_options_type(name)(**options), None, 0
    )
    return made


def stepped(optimise, changes):
    weights = {"weight": torch.zeros(4, 3).double(), "norm.running_var": torch.zeros(4, 3).double()}
    for change in changes:
        weights = optimise.apply(weights, dict.fromkeys(weights, change))
    torch.testing.assert_close(weights["norm.running_var"], changes.sum(dim=0))
    return weights["weight"]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("fedavgm", lambda weights: torch.optim.SGD(weights, lr=1, momentum=0.7)),
        ("fedadam", lambda weights: torch.optim.Adam(weights, 0.01, (0.9, 0.99), eps=1e-3)),
    ],
)
def test_server_optimisers_step_as_torchs_do(name, reference):
    weight = torch.zeros(4, 3, dtype=torch.float64, requires_grad=True)
    optimizer = reference([weight])
    for change in CHANGES:
        weight.grad = -change
        optimizer.step()
    torch.testing.assert_close(stepped(stage(name), CHANGES), weight.detach())


def test_yogi_on_two_steps_by_hand():
    changes = torch.tensor([4.0, 1.0]).double().view(2, 1, 1).expand(2, 4, 3)
    weight = stepped(stage("fedyogi", lr=1, beta1=0, beta2=0.5, tau=1e-12), changes)
    # The mean square goes 0, 8, 7.5, where Adam's would end at 4.5.
    assert float(weight[0, 0]) == pytest.approx(4 / (8 / 0.5) ** 0.5 + 1 / (7.5 / 0.75) ** 0.5)


def test_the_server_drops_its_momentum_when_irms_weight_rises(train):
    run = train(
        "recipe=fedavg",
        "methods=[irm,fedadam]",
        "rounds=4",
        "irm.warm_up_share=0.5",
        "fedadam.tau=1e-12",
    )
    sent = [inbox["weights"]["head.bias"] for _, inbox, _ in run.messages("train")[::3]]
    # Adam's first step moves every weight by exactly the learning rate.
    is_first = [torch.allclose((b - a).abs(), torch.tensor(0.01)) for a, b in pairwise(sent)]
    assert is_first == [True, False, True]


def reduced(reduce, updates, weights=None):
    total = reduce.start({"weight": torch.zeros(4, 3)})
    for update, weight in zip(updates, weights or [1] * len(updates), strict=True):
        total.add(update, weight)
    return reduce.change(total)["weight"]


@pytest.mark.parametrize("count", [1, 2, 5, 10])
def test_rank_aggregators_match_numpy_and_scipy(count):
    changes = CHANGES[:count]
    updates = [Update({"weight": each}) for each in changes]
    sizes = list(range(1, count + 1))
    np.testing.assert_allclose(reduced(stage("median"), updates, sizes), np.median(changes, axis=0))
    np.testing.assert_allclose(reduced(stage("trimmed_mean"), updates), trim_mean(changes, 0.2))


def test_a_pruned_weight_is_ranked_among_the_sites_that_trained_it():
    rows = [torch.tensor(each) for each in ([0, 1, 2], [0, 1], [0])]
    updates = [
        Update({"weight": torch.full((len(kept), 3), value)}, {"weight": (kept,)})
        for kept, value in zip(rows, (1.0, 2.0, 900.0), strict=True)
    ]
    assert reduced(stage("median"), updates)[:, 0].tolist() == [2, 1.5, 1, 0]


def test_a_prototype_is_the_mean_over_images_and_not_over_sites():
    total = empty_sums(2, 1)
    for latents in ([[0.0]], [[4.0]] * 3):
        add_into(total, group_sums(torch.tensor(latents), torch.zeros(len(latents)).long(), 2))
    centres = PooledCentres("head", total)
    centres.observe([], RoundResult(UpdateSum({}), sums={"class_sums": total}))
    before = {"head.centres": torch.full((2, 1), 7.0), "head.known": torch.ones(2).long()}
    assert centres.revise(before)["head.centres"].flatten().tolist() == [3, 7]


def test_prototype_logits_are_scaled_squared_distances_and_skip_empty_classes():
    head, latents = PrototypeHead(4, 3), CHANGES[0].T.float()
    head.known[2] = 0
    torch.testing.assert_close(
        head(latents)[:, :2], -(torch.cdist(latents, head.centres[:2]) ** 2) / 2
    )
    assert not head(latents).softmax(dim=1)[:, 2].any()


def test_the_released_model_is_the_mean_of_the_last_rounds(train):
    settings = ("recipe=fedavg", "rounds=4")
    plain, averaged = train(*settings), train(*settings, "methods=[weight_averaging]")
    third = plain.messages("train")[-1][1]["weights"]
    for name, last in floats(plain.weights).items():
        torch.testing.assert_close(averaged.weights[name], (third[name] + last) / 2)


def test_local_only_releases_one_sites_own_model_and_all_score_it(train):
    run = train("recipe=fedavg", "methods=[local_only]", "local_only.site=paper-0")
    assert {request["site"] for request, *_ in run.messages("train")} == {"paper-0"}
    for name, own in floats(run.messages("train")[-1][2]["weights"]).items():
        torch.testing.assert_close(run.weights[name], own)
    seen = {name: domain["seen"] for name, domain in run.summary["domains"].items()}
    assert seen == {"dusk": False, "paper": True, "rust": False, "zoo": False}
    with pytest.raises(InputError, match="Did you mean 'paper-0'"):
        train("recipe=fedavg", "methods=[local_only]", "local_only.site=paper")


def test_pooled_trains_on_all_that_the_sites_hold(train):
    def counts(*overrides):
        run = train("recipe=fedavg", "rounds=1", *overrides)
        return [request["count"] for request, *_ in run.messages("train")]

    assert counts("methods=[pooled]") == [sum(counts())]
