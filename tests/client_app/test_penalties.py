import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from client_app.context import Memory
from client_app.methods.fedsr import gaussian_divergence
from client_app.methods.irm import scale_slope
from client_app.methods.moon import contrastive_loss
from fedwild.messages.wire import scalars


def test_irms_slope_on_one_example():
    slope = scale_slope(torch.tensor([[2.0, 0.0]]), torch.tensor([0]))
    assert (slope.item(), slope.item() ** 2) == pytest.approx((-0.2384, 0.0568), abs=1e-4)


@pytest.mark.parametrize(("round_number", "weight"), [(4, 1), (5, 100)])
def test_irm_multiplies_two_halves_slopes_and_divides_the_loss(bench, round_number, weight):
    made = bench("irm", "rounds=10", round_number=round_number)
    batch = made.batch()
    logits = made.model(batch.images).outputs
    slopes = ((logits.softmax(dim=1) - functional.one_hot(batch.labels, 3)) * logits).sum(dim=1)
    expected = weight * slopes[::2].mean() * slopes[1::2].mean()
    assert made.penalty(batch).item() == pytest.approx(expected.item(), rel=1e-4)
    assert made.trainer.loss_scale == 1 / weight
    assert made.trainer.stepper.optimizer.param_groups[0]["weight_decay"] == pytest.approx(
        5e-4 / weight
    )


def test_fedprox_is_half_mu_times_the_squared_distance(bench):
    made = bench("fedprox")
    assert made.penalty(made.batch()).item() == 0
    made.model.head.bias.data += torch.tensor([3.0, 4.0, 0.0])
    assert made.penalty(made.batch()).item() == pytest.approx(0.1 / 2 * 25)


def test_moons_loss_is_a_two_way_cross_entropy():
    latents, near, far = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    assert contrastive_loss(latents, near, near, 0.5).item() == pytest.approx(math.log(2))
    logits = torch.stack([functional.cosine_similarity(latents, each) for each in (near, far)], 1)
    expected = functional.cross_entropy(logits / 0.5, torch.zeros(5, dtype=torch.int64))
    torch.testing.assert_close(contrastive_loss(latents, near, far, 0.5), expected)


def test_moon_favours_the_global_model_over_the_sites_last(bench):
    first = bench("moon", round_number=1, seed=1)
    first.part.export(first.trainer)
    assert first.trainer.terms(first.batch())[1] == []
    second = bench("moon")
    batch = second.batch()
    own, earlier = (
        each.part.context.model().eval()(batch.images).latents for each in (second, first)
    )
    second.model.eval()
    expected = functional.softplus(2 * (functional.cosine_similarity(own, earlier) - 1)).mean()
    torch.testing.assert_close(second.penalty(batch), expected)


def test_fedsrs_divergence_is_torchs():
    mean, std, prior_mean, prior_std = torch.rand(4, 5, 3, generator=torch.Generator()) + 0.1
    expected = kl_divergence(Normal(mean, std), Normal(prior_mean, prior_std)).sum(dim=1)
    torch.testing.assert_close(gaussian_divergence(mean, std, prior_mean, prior_std), expected)


def test_fedsr_classifies_draws_around_the_models_own_latents(bench):
    made = bench("fedsr")
    batch = made.batch()
    forward = made.model(batch.images)
    drawn = made.part.revise(made.trainer, forward)
    spread = functional.softplus(made.model.branches["spread"](forward.features)) + 1e-3
    assert ((drawn.latents - forward.latents) / spread).std().item() == pytest.approx(1, abs=0.06)
    assert drawn.outputs.equal(made.model.head(drawn.latents))
    divergence = kl_divergence(Normal(forward.latents, spread), Normal(0, math.log(2) + 1e-3))
    expected = 0.01 * drawn.latents.norm(dim=1).mean() + 0.001 * divergence.sum(dim=1).mean()
    torch.testing.assert_close(made.part.penalty(made.trainer, batch, drawn), expected)


def test_the_gap_is_the_global_models_validation_loss_less_the_sites_own(bench):
    def validation_loss(made):
        examples = made.part.context.examples("val")
        batch = made.trainer.task.collate(
            examples, torch.arange(len(examples)), made.trainer.device
        )
        return functional.cross_entropy(
            made.model.eval()(batch.images).outputs, batch.labels
        ).item()

    first = bench("generalization_adjustment", round_number=1, seed=1)
    assert first.part.export(first.trainer) == {}
    second = bench("generalization_adjustment")
    gap = second.part.export(second.trainer)["gap"]["loss"]
    assert float(gap) == pytest.approx(validation_loss(second) - validation_loss(first), abs=1e-6)


def test_a_round_that_is_done_again_recalls_the_same(tmp_path):
    for number in (1, 2, 5, 5):
        memory = Memory(tmp_path / "kept", number)
        recalled = memory.recall()
        memory.keep({"note": scalars(round=number)})
    assert recalled["note"]["round"] == 2
    assert sorted(path.name for path in (tmp_path / "kept").iterdir()) == ["2", "5"]
