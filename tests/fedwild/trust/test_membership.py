"""Membership AUROC from counts by rank, and Gaussians that do not memorise."""

import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from fedwild.trust.gaussians import (
    NearestClass,
    class_moments,
    fit_gaussians,
    gaussian_channels,
    with_small_classes_pooled,
)
from fedwild.trust.metrics import auroc, membership_auroc, rank_counts


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("gap", [0, 0.5, 6])
def test_counts_by_rank_give_scikit_learns_auroc(gap):
    trained, fresh = normal(700), normal(200, seed=1) + gap
    expected = roc_auc_score([0] * 700 + [1] * 200, torch.cat([trained, fresh]))
    assert membership_auroc([rank_counts(trained, fresh)])[0] == pytest.approx(expected, abs=0.005)


def test_the_standard_error_is_the_spread_under_chance():
    figures = [
        membership_auroc(
            rank_counts(normal(size, seed=seed), normal(size // 3, seed=seed + 999))
            for size, seed in ((30, 2 * trial), (150, 2 * trial + 1))
        )
        for trial in range(400)
    ]
    values, errors = torch.tensor(figures).T
    assert float(values.std()) == pytest.approx(float(errors[0]), rel=0.1)


@pytest.mark.parametrize("fresh", [torch.zeros(0), torch.zeros(5), torch.full((5,), torch.nan)])
def test_a_score_that_says_nothing_gives_no_figure(fresh):
    assert membership_auroc([rank_counts(torch.zeros(9), fresh)]) == (None, None)


def test_few_directions_give_probabilistic_pca():
    points = torch.nn.functional.normalize(normal(200, 12) * torch.arange(1, 13)).double()
    moments = class_moments(points, torch.zeros(200, dtype=torch.int64), 1)
    factor = fit_gaussians(moments, ridge=0, vectors=4)["cholesky"]
    expected = torch.from_numpy(PCA(3).fit(points.numpy()).get_covariance())
    torch.testing.assert_close(factor @ factor.T, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("count", [300, 2000])
def test_released_gaussians_do_not_tell_their_points_from_fresh_ones(count):
    labels, spreads = torch.arange(2 * count) % 10, 1 + 0.15 * normal(2 * count, 1, seed=2)
    points = normal(10, 400, seed=1)[labels] + spreads * normal(2 * count, 400)
    trained, fresh = torch.nn.functional.normalize(points).chunk(2)
    moments = class_moments(trained, labels[:count], 11)
    exact, released = fit_gaussians(moments), gaussian_channels(moments, 400)["gaussians"]
    before, after = (
        auroc(*map(NearestClass(each), (trained, fresh))) for each in (exact, released)
    )
    assert after < 0.62 < 0.8 < before


@pytest.mark.parametrize(
    ("counts", "pooled"),
    [
        ([30, 12, 0], [30, 12, 0]),
        ([30, 6, 5, 0], [30, 0, 0, 11]),
        ([12, 30, 1, 0], [12, 31, 0, 0]),
        ([4, 5, 3, 0], [0, 0, 0, 12]),
    ],
)
def test_small_classes_are_pooled_and_no_point_is_lost(counts, pooled):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    moments = class_moments(normal(len(labels), 3), labels, len(counts))
    result = with_small_classes_pooled(moments, 10)
    assert result["counts"].tolist() == pooled
    torch.testing.assert_close(result["sums"].sum(dim=0), moments["sums"].sum(dim=0))
