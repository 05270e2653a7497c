import math

import pytest
import torch
from scipy.stats import pearsonr
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn import functional

from client_app.methods.adversarial_align import Critic, reversed_gradient
from client_app.methods.disentangle import squared_correlation
from client_app.methods.gradient_align import head_gradient
from fedwild.messages.wire import pack_json
from fedwild.seeding import derive_seed, seeded_initialisation
from fedwild.training.sketches import Sketcher, unbiased_distance
from fedwild.trust.gaussians import class_moments

SITES = ("dusk-0", "paper-0")


def test_sketches_of_two_points_are_the_kernel_distance_apart():
    first, second = Sketcher(2, 65536, 4.0, seed=0)(torch.tensor([[0.0, 0.0], [2.0, 0.0]]))
    assert float(first.norm()) == pytest.approx(1, abs=1e-4)
    assert float((first - second).square().sum()) == pytest.approx(2 - 2 / math.e, abs=0.02)


def exact_mmd(own, others):
    """Unbiased in `own`, with the kernel exp(−‖x − y‖²)."""
    within = (rbf_kernel(own, gamma=1).sum() - len(own)) / (len(own) * (len(own) - 1))
    return within - 2 * rbf_kernel(own, others, gamma=1).mean() + rbf_kernel(others, gamma=1).mean()


def test_the_sketched_distance_is_the_unbiased_kernel_estimate():
    generator, sketcher = torch.Generator().manual_seed(0), Sketcher(3, 40000, 1.0, seed=0)
    own, others = (torch.randn(n, 3, generator=generator) / 2 + n / 20 for n in (6, 20))
    sketched = unbiased_distance(sketcher(own), sketcher(others).mean(dim=0))
    assert float(sketched) == pytest.approx(exact_mmd(own, others), abs=0.01)


@pytest.mark.parametrize("counted", [True, False])
def test_mmd_align_pulls_towards_the_other_sites_alone(bench, counted):
    options = ("mmd_align", "mmd_align.frequencies=8000", "mmd_align.weight=3")
    own, other = (bench(*options, round_number=1, seed=n, site=s) for n, s in enumerate(SITES))
    sent = [each.part.export(each.trainer)["latent_sketch"] for each in (own, other)]
    total = {key: sent[1][key] + counted * sent[0][key] for key in sent[0]}
    about = {"round": 1, "sites": [derive_seed(0, site) for site in SITES[1 - counted :]]}
    later = bench(*options, inbox={"latent_sketch": total, "latent_sketch.about": pack_json(about)})

    batch = later.batch()
    points = functional.normalize(later.model(batch.images).latents).detach()
    expected = 3 * exact_mmd(points, functional.normalize(other.trainer.first_answers.latents))
    assert later.penalty(batch).item() == pytest.approx(expected, abs=0.06)


def test_reversal_keeps_values_and_multiplies_gradients():
    values = torch.tensor([1.0, -2.0], requires_grad=True)
    passed = reversed_gradient(values, 0.1)
    (passed * torch.tensor([3.0, 5.0])).sum().backward()
    assert passed.equal(values)
    assert values.grad.tolist() == pytest.approx([-0.3, -0.5])


def test_the_critic_learns_the_log_odds_of_two_gaussians():
    labels = torch.zeros(512, dtype=torch.int64)
    with seeded_initialisation(0):
        critic = Critic(1, 1)
        optimizer = torch.optim.Adam(critic.parameters(), lr=2e-3)
        for _ in range(300):
            optimizer.zero_grad()
            critic.loss(torch.randn(512, 1) + 1, torch.randn(512, 1), labels).backward()
            optimizer.step()
    points = torch.linspace(-0.5, 1.5, 5)
    torch.testing.assert_close(critic(points[:, None], labels[:5]), points - 0.5, atol=0.15, rtol=0)


def test_the_encoder_climbs_the_loss_that_the_critic_descends(bench):
    latents = torch.randn(300, 128, generator=torch.Generator().manual_seed(0))
    inbox = {"latent_moments": class_moments(latents, torch.arange(300) % 3, 3)}

    def loss_after_a_step(of_critic):
        made = bench("adversarial_align", inbox=inbox)
        batch, draws = made.batch(), made.part.generator.get_state()
        (before := made.penalty(batch)).backward()
        if of_critic:
            made.part.after_step(made.trainer)
        else:
            torch.optim.SGD(made.model.parameters(), lr=0.1).step()
        made.part.generator.set_state(draws)
        return (made.penalty(batch) - before).item()

    assert loss_after_a_step(of_critic=True) < 0 < loss_after_a_step(of_critic=False)


def test_the_correlation_penalty_is_pearsons():
    first, second = torch.randn(2, 50, 1, generator=torch.Generator().manual_seed(0))
    assert float(squared_correlation(first, 3 * first + 1)) == pytest.approx(1)
    pearson = pearsonr(first[:, 0], (first + second)[:, 0]).statistic
    assert float(squared_correlation(first, first + second)) == pytest.approx(pearson**2, abs=1e-5)


def test_the_style_branch_is_trained_and_has_no_say_in_predictions(bench):
    made = bench("disentangle")
    batch, style = made.batch(), made.model.branches["style"]
    made.penalty(batch).backward()
    assert style.weight.grad.any()
    assert made.model.style_reader.weight.grad.any()
    before = made.model.eval()(batch.images).outputs
    style.weight.data.normal_()
    assert made.model(batch.images).outputs.equal(before)


def test_sites_report_the_closed_form_gradient_of_the_head(bench):
    made = bench("gradient_align")
    answers = made.trainer.first_answers
    errors = answers.logits.softmax(dim=1) - functional.one_hot(answers.labels, 3)
    expected = torch.cat([(errors.T @ answers.latents).flatten(), errors.sum(dim=0)]) / len(errors)
    sent = made.part.export(made.trainer)["head_gradient"]
    torch.testing.assert_close((sent["gradient"] / sent["count"]).float(), expected)


def test_the_gradient_penalty_reaches_the_encoder_as_finite_differences_say(bench):
    shared = torch.randn(3 * 129, generator=torch.Generator().manual_seed(0)) / 50
    made = bench("gradient_align", inbox={"head_gradient": {"gradient": shared}})
    model, batch = made.model.double(), made.batch()
    batch = batch._replace(images=batch.images.double())
    own = head_gradient(model.head, made.trainer.terms(batch)[0])
    penalty, weight = made.penalty(batch), model.neck.weight
    assert penalty.item() == pytest.approx(1e-3 * (own - shared).square().sum().item())

    [slope] = torch.autograd.grad(penalty, weight)
    weight.data[0, 0] += 1e-6
    assert slope[0, 0] != 0
    assert (made.penalty(batch) - penalty).item() / 1e-6 == pytest.approx(
        slope[0, 0].item(), rel=1e-3
    )
