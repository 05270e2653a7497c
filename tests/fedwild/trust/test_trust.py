import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from sklearn.metrics import roc_auc_score

from fedwild.payload import add_into
from fedwild.trust.gaussians import class_moments, fit_gaussians, nearest_class_distance
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc, expected_calibration_error, fpr95
from fedwild.trust.quantiles import (
    PROBABILITY_EDGES,
    SCORE_EDGES,
    conformal_rank,
    histogram,
    score_at_rank,
)


def test_auroc_and_fpr95_match_the_worked_example():
    familiar, strange = torch.arange(1.0, 101), torch.tensor([50.5, 95.5, 200, 300])
    assert (fpr95(familiar, strange), auroc(familiar, strange)) == (0.25, 0.8625)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=30)] * 2)
def test_auroc_matches_scikit_learn_with_ties(familiar, strange):
    expected = roc_auc_score([0] * len(familiar) + [1] * len(strange), familiar + strange)
    assert auroc(torch.tensor(familiar), torch.tensor(strange)) == pytest.approx(expected)


def test_calibration_error_weighs_each_bins_gap():
    shares = torch.tensor([[0.9, 0.1]] * 2 + [[0.45, 0.55]] * 2, dtype=torch.float64)
    error = expected_calibration_error(shares, torch.tensor([0, 1, 1, 1]))
    assert error == pytest.approx((0.4 + 0.45) / 2)


def test_energy_and_softmax_scores_of_zero_logits():
    scores = Guard({}).scores(torch.zeros(1, 4), torch.zeros(1, 10))
    assert (float(scores["energy"]), float(scores["msp"])) == pytest.approx(
        (-2.3026, 0.9), abs=1e-4
    )


def test_the_rank_counts_the_sites_and_is_exact():
    assert conformal_rank(100, 5, 0.1) == 95
    assert conformal_rank(9, 1, 0.7) == 3  # In floating point, (1 - 0.7) * 10 exceeds 3.


def test_bins_are_right_closed_and_the_first_includes_zero():
    counts = histogram(torch.tensor([0, 0.001, 0.0011, 1], dtype=torch.float64), PROBABILITY_EDGES)
    assert counts[[0, 1, 999, 1000]].tolist() == [2, 1, 1, 0]


@pytest.mark.parametrize("pieces", [1, 3, 17])
def test_a_federated_quantile_is_the_pooled_one_to_within_a_bin(pieces):
    scores = torch.randn(500, generator=torch.Generator().manual_seed(0)).exp().double() * 30
    counts = sum(histogram(part, SCORE_EDGES) for part in scores.sort().values.chunk(pieces))
    exact = float(scores.kthvalue(476).values)
    assert exact <= score_at_rank(counts, SCORE_EDGES, 476) <= exact * 1.006


def test_no_threshold_is_claimed_beyond_the_data_or_the_edges():
    assert score_at_rank(histogram(torch.ones(5), SCORE_EDGES), SCORE_EDGES, 6) == math.inf
    assert score_at_rank(histogram(torch.tensor([1e9]), SCORE_EDGES), SCORE_EDGES, 1) == math.inf


def test_conformal_thresholds_cover_the_mixture_of_unlike_sites():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        sites = [torch.tensor(rng.beta(a, 3, 40)) for a in (0.5, 1, 4)]
        counts = sum(histogram(site, PROBABILITY_EDGES) for site in sites)
        threshold = score_at_rank(counts, PROBABILITY_EDGES, conformal_rank(120, 3, 0.1))
        covered.append(np.mean([rng.beta(a, 3, 200) <= threshold for a in (0.5, 1, 4)]))
    assert 0.9 <= np.mean(covered) <= 0.93


@pytest.mark.parametrize("pieces", [1, 4])
def test_mahalanobis_from_sites_sums_equals_scipys_on_pooled_latents(pieces):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.choice([0, 1, 3], 90))
    latents = rng.normal(size=(90, 5)) + 2 * np.eye(5)[labels]
    total = {}
    for rows in np.array_split(np.arange(90), pieces):
        add_into(total, class_moments(torch.tensor(latents[rows]), torch.tensor(labels[rows]), 4))

    unit = latents / np.linalg.norm(latents, axis=1, keepdims=True)
    means = {label: unit[labels == label].mean(axis=0) for label in (0, 1, 3)}
    centred = unit - np.array([means[label] for label in labels])
    covariance = centred.T @ centred / (90 - 3)
    inverse = np.linalg.inv(covariance + 1e-3 * np.trace(covariance) / 5 * np.eye(5))
    expected = [min(mahalanobis(z, mean, inverse) ** 2 for mean in means.values()) for z in unit]
    actual = nearest_class_distance(fit_gaussians(total), torch.tensor(latents))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
