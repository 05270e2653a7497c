import itertools

import pytest
import torch

from client_app.methods.foogd import langevin, sm3d_loss, squared_mmd, stein_kernel
from fedwild.methods.foogd import FOOGDOptions
from models.score_network import ScoreNetwork, on_sphere


@pytest.fixture
def generator():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(0)


def test_the_stein_kernel_matches_the_worked_example():
    points = torch.tensor([[0.0, 0], [1, 0], [0, 2]], dtype=torch.float64)
    kernel = stein_kernel(points, -points, bandwidth=4)
    assert float(kernel.mean()) == pytest.approx(0.593567, abs=1e-6)
    assert float((kernel.sum() - kernel.trace()) / 6) == pytest.approx(-0.442982, abs=1e-6)


def pairwise_stein(x, y, score, bandwidth):
    """The definition: s(x)·s(y) k + s(x)·∇y k + s(y)·∇x k + tr ∇x∇y k, by autograd."""
    x, y = x.clone(), y.clone()
    k = torch.exp(-(x - y).square().sum() / bandwidth)
    dx, dy = torch.autograd.grad(k, (x, y), create_graph=True)
    trace = sum(torch.autograd.grad(dx[i], y, create_graph=True)[0][i] for i in range(len(x)))
    return score(x) @ score(y) * k + score(x) @ dy + score(y) @ dx + trace


def test_the_matrix_form_has_the_values_and_gradients_of_the_definition(generator):
    score = ScoreNetwork(3, 0.5).double()
    points = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    pairs = itertools.product(points, repeat=2)
    slow = torch.stack([pairwise_stein(x, y, score, 2.0) for x, y in pairs]).view(5, 5)
    fast = stein_kernel(points, score(points), bandwidth=2.0)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(u.mean(), points)[0] for u in (fast, slow)))


def test_ksd_is_least_for_samples_of_the_density_and_finite_for_identical_ones(generator):
    points = torch.randn(256, 4)
    near, far = (stein_kernel(each, -each).mean() for each in (points, points + 2))
    assert 0 <= near < far / 5
    assert stein_kernel(torch.ones(4, 4), -torch.ones(4, 4)).isfinite().all()


def test_a_batch_of_one_class_does_not_blow_the_gradient_up(generator):
    def gradient_norm(spread):
        latents = (torch.ones(32, 128) + spread * torch.randn(32, 128)).requires_grad_()
        points = on_sphere(latents)
        return torch.autograd.grad(stein_kernel(points, 1 - points).mean(), latents)[0].norm()

    assert gradient_norm(0.01) < gradient_norm(0.3)


def test_denoising_learns_the_score_of_the_blurred_gaussian(generator):
    score, options = ScoreNetwork(2, 0.5), FOOGDOptions(mmd_weight=0)
    optimizer = torch.optim.Adam(score.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for _ in range(400):
        optimizer.zero_grad()
        sm3d_loss(score, torch.randn(256, 2), options, generator).backward()
        optimizer.step()
        schedule.step()
    probes = torch.randn(500, 2)
    with torch.no_grad():
        assert (score(probes) + 0.8 * probes).square().mean().sqrt() < 0.08


def test_langevin_has_the_known_stationary_variance(generator):
    samples = langevin(lambda z: -z, torch.zeros(100_000, 1), 60, 0.4, generator)
    assert float(samples.var()) == pytest.approx(1 / (1 - 0.4 / 4), abs=0.015)


def test_mmd_matches_scikit_learn(generator):
    from scipy.spatial.distance import pdist
    from sklearn.metrics.pairwise import rbf_kernel

    first, second = torch.randn(7, 3).double(), torch.randn(4, 3).double() + 1
    gamma = 1 / float(torch.tensor(pdist(torch.cat([first, second]), "sqeuclidean")).median())
    pairs = ((first, first), (second, second), (first, second))
    within, among, across = (rbf_kernel(a, b, gamma=gamma).mean() for a, b in pairs)
    assert float(squared_mmd(first, second)) == pytest.approx(within + among - 2 * across)


def test_mmd_alone_trains_the_score_model_through_the_chain(generator):
    score = ScoreNetwork(4, 0.5)
    sm3d_loss(score, torch.randn(16, 4) + 3, FOOGDOptions(mmd_weight=1), generator).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in score.parameters())


def test_latents_are_scaled_to_the_root_of_their_dimension():
    lengths = on_sphere(torch.rand(3, 16) * torch.tensor([[0.01], [1], [100]])).norm(dim=1)
    assert lengths.tolist() == pytest.approx([4, 4, 4])
