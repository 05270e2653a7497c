import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from fedwild.messages.protocol import Participant
from fedwild.messages.updates import UpdateSum
from fedwild.messages.wire import scalars
from fedwild.methods import agnostic, uniqueness
from fedwild.training.sketches import group_means
from strategies.contracts import RoundResult
from strategies.methods.agnostic import WorstMixtureWeights, onto_simplex
from strategies.methods.generalization_adjustment import adjusted
from strategies.methods.uniqueness import UniquenessWeights

SITES = [Participant(name, 10) for name in "abc"]


def observe(stage, **reports):
    sites = [site for site in SITES if site.name in reports]
    stage.observe(sites, RoundResult(UpdateSum({}), reports=reports))
    return list(stage.shares(SITES).values())


def test_the_projection_is_the_nearest_point_of_the_simplex():
    assert onto_simplex(torch.tensor([0.8, 0.6, -0.2])).tolist() == pytest.approx([0.6, 0.4, 0])
    for point in np.random.default_rng(0).normal(size=(5, 6)):
        nearest = minimize(
            lambda each, point=point: ((each - point) ** 2).sum(),
            np.full(6, 1 / 6),
            bounds=[(0, 1)] * 6,
            constraints={"type": "eq", "fun": lambda each: each.sum() - 1},
        )
        np.testing.assert_allclose(onto_simplex(torch.from_numpy(point)), nearest.x, atol=1e-3)


def test_agnostic_weights_follow_loss_and_spare_absent_sites():
    def loss(value):
        return {"loss": scalars(share=value, rest=5 - value)}

    stage = WorstMixtureWeights(agnostic.AgnosticOptions(size_share=0))
    weights = observe(stage, a=loss(1), b=loss(2), c=loss(3))
    assert weights == pytest.approx([1 / 3 - 0.1, 1 / 3, 1 / 3 + 0.1])
    later = observe(stage, a=loss(4), b=loss(0))
    assert later[2] == pytest.approx(weights[2])
    assert later[0] == pytest.approx(weights[0] + 0.2 * (weights[0] + weights[1]))


def test_generalization_adjustment_on_three_gaps():
    equal = torch.full((3,), 1 / 3)
    moved = adjusted(equal, torch.tensor([0.1, 0.2, 0.6]), 0.3)
    assert moved.tolist() == pytest.approx([0.2667, 0.3, 0.4333], abs=1e-4)
    assert adjusted(equal, torch.ones(3), 0.3).equal(equal)


def test_of_three_sites_the_odd_one_gets_ten_parts_in_24():
    def distance(value):
        return {"uniqueness": scalars(distance=value)}

    stage = UniquenessWeights(uniqueness.UniquenessOptions(size_share=0))
    assert observe(stage, a=distance(0), b=distance(0), c=distance(0)) == [1 / 3] * 3
    weights = observe(stage, a=distance(0.5), b=distance(0.5), c=distance(1))
    assert weights == pytest.approx([7 / 24, 7 / 24, 10 / 24])


def test_a_site_reports_the_distance_from_its_sketch_to_the_others_mean(train):
    replies = [
        sent for *_, sent in train("recipe=fedavg", "methods=[uniqueness]").messages("train")
    ]
    own, *others = (reply["uniqueness_sketch"] for reply in replies[:3])
    rest = {key: others[0][key] + others[1][key] for key in own}
    expected = (group_means(own)[0] - group_means(rest)[0]).norm()
    assert float(replies[3]["uniqueness"]["distance"]) == pytest.approx(float(expected))
