"""Fits from sites' sums equal independent fits on the pooled images, under any partition."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax

from fedwild.messages.wire import add_into
from fedwild.methods.calibration import CalibrationOptions
from fedwild.trust.calibration import (
    ODDS_EDGES,
    calibration_counts,
    grid_losses,
    no_counts,
    sendable_rows,
    temperature_channels,
    threshold_channels,
)
from fedwild.trust.gaussians import all_depths, class_moments, gaussian_channels
from fedwild.trust.guard import Guard
from fedwild.trust.quantiles import SCORE_EDGES, conformal_rank, histogram, score_at_rank
from fedwild.trust.readings import Reading

IMAGES = 90
RNG = np.random.default_rng(0)
LABELS = np.sort(RNG.choice([0, 1, 3], IMAGES))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


LATENTS = RNG.normal(size=(IMAGES, 5)) + 2 * np.eye(5)[LABELS]
SPREADS = unit(RNG.uniform(size=(IMAGES, 3)))
DRAWS = 3 * (RNG.normal(size=(IMAGES, 1, 4)) + np.eye(4)[LABELS, None]) + RNG.normal(size=(1, 2, 4))


@st.composite
def partitions(draw):
    """Any partition, or runs of the sorted ones; sites may be empty or of one class."""
    sites = draw(st.integers(1, 12))
    owners = draw(st.lists(st.integers(0, sites - 1), min_size=IMAGES, max_size=IMAGES))
    owners = np.sort(owners) if draw(st.booleans()) else np.array(owners)
    return [np.flatnonzero(owners == site) for site in range(sites)]


any_partition = settings(derandomize=True, max_examples=20, deadline=None)


def summed(partition, statistic):
    total = {}
    for rows in partition:
        add_into(total, statistic(rows))
    return total


def reading(rows=slice(None)):
    parts = LATENTS, DRAWS[:, 0], DRAWS, SPREADS
    return Reading(*(torch.tensor(each[rows]).float() for each in parts))


def pooled_gaussians(points, ridge):
    means = np.array([points[label == LABELS].mean(axis=0) for label in (0, 1, 3)])
    centred = points - means[np.searchsorted([0, 1, 3], LABELS)]
    covariance = centred.T @ centred / (IMAGES - 3)
    return means, covariance + ridge * np.diag(covariance).mean() * np.eye(len(covariance))


@any_partition
@given(partitions())
def test_gaussians_equal_the_pooled_ones_and_give_scipys_distances(partition):
    points = all_depths(torch.tensor(LATENTS), torch.tensor(SPREADS))
    total = summed(partition, lambda r: class_moments(points[r], torch.tensor(LABELS[r]), 4))
    # As for data that is plentiful. test_membership.py has the other case.
    with patch("fedwild.trust.gaussians.IMAGES_PER_VECTOR", 1):
        channels = gaussian_channels(total, latent_size=5)
    scores = Guard(channels).scores(reading())

    both = unit(np.hstack([SPREADS, unit(LATENTS)]))
    for name, score, pooled, ridge in [
        ("gaussians", "mahalanobis", both, 0.1),
        ("latent_gaussians", "latent_mahalanobis", both[:, 3:], 1e-3),
    ]:
        means, covariance = pooled_gaussians(pooled, ridge)
        factor, inverse = channels[name]["cholesky"], np.linalg.inv(covariance)
        np.testing.assert_allclose(channels[name]["means"], means, atol=1e-9, rtol=0)
        np.testing.assert_allclose(factor @ factor.T, covariance, atol=1e-9, rtol=0)
        squares = [min(mahalanobis(z, mean, inverse) ** 2 for mean in means) for z in pooled]
        np.testing.assert_allclose(scores[score].exp() * len(inverse), squares, rtol=1e-5)


@any_partition
@given(partitions())
def test_thresholds_are_the_pooled_quantiles_to_within_a_bin(partition):
    guard, options = Guard({}), CalibrationOptions(false_alarms=0.2, miscoverage=0.3)
    total = summed(
        partition, lambda r: calibration_counts(guard, reading(r), torch.tensor(LABELS[r]))
    )
    limits = threshold_channels(total, options, pytest.fail)["thresholds"]

    energy = -np.log(np.exp(DRAWS[:, 0]).sum(axis=1))
    exact = np.sort(energy)[73 - 1]  # ceil(0.8 * 91)
    edge = int(torch.searchsorted(SCORE_EDGES, limits["ood"]))
    assert SCORE_EDGES[edge - 1] < exact <= SCORE_EDGES[edge] == limits["ood"]

    odds = np.log(1 / softmax(DRAWS, axis=2).mean(axis=1)[np.arange(IMAGES), LABELS] - 1)
    floor = min(0, rank_70(odds))
    own = [max(floor, rank_70(odds[each == LABELS])) for each in (0, 1, 3)]
    edges = ODDS_EDGES[np.searchsorted(ODDS_EDGES, [*own[:2], max(own), own[2]])]
    assert limits["conformal"].tolist() == edges.tolist()
    assert limits["is_own"].tolist() == [1, 1, 0, 1]


def rank_70(scores):
    return np.sort(scores)[math.ceil(7 * (len(scores) + 1) / 10) - 1]


@settings(any_partition, max_examples=8)
@given(partitions())
def test_the_temperature_minimises_the_pooled_loss(partition):
    def fitted(parts):
        total = summed(parts, lambda r: grid_losses(reading(r).draws, torch.tensor(LABELS[r])))
        return float(temperature_channels(total, pytest.fail)["temperature"]["value"])

    def loss(temperature):
        shares = softmax(DRAWS / temperature, axis=2).mean(axis=1)
        return -np.log(shares[np.arange(IMAGES), LABELS]).sum()

    assert fitted(partition) == pytest.approx(fitted([np.arange(IMAGES)]), abs=1e-6)
    assert fitted(partition) == pytest.approx(minimize_scalar(loss, bounds=(0.1, 9)).x, rel=1e-3)


@pytest.mark.parametrize(("needed", "given"), [(9, 3), (0.5, 0.5)])
def test_left_out_heads_soften_the_final_one_only_halfway(needed, given):
    # Three answers in four are right, so the odds should be three.
    draws = torch.tensor([[[needed * math.log(3), 0]]] * 4)
    sums = grid_losses(draws, torch.tensor([0, 0, 0, 1]))
    found = temperature_channels(sums, pytest.fail, left_out=True)["temperature"]["value"]
    assert float(found) == pytest.approx(given, rel=1e-3)


def test_without_a_single_error_the_temperature_is_left_alone():
    warnings = []
    assert not temperature_channels(
        grid_losses(torch.eye(3)[:, None], torch.arange(3)), warnings.append
    )
    assert "stays 1" in warnings[0]


def test_the_rank_is_exact():
    assert conformal_rank(100, 0.1) == 91
    assert conformal_rank(9, 0.7) == 3  # In floating point, (1 - 0.7) * 10 exceeds 3.


def test_no_threshold_is_claimed_beyond_the_data_or_the_edges():
    assert score_at_rank(histogram(torch.ones(5)), 6) == math.inf
    assert score_at_rank(histogram(torch.tensor([1e9])), 1) == math.inf


@pytest.mark.parametrize("confidence", [1, 30])
def test_sets_cover_the_mixture_of_unlike_sites_however_confident_the_model(confidence):
    generator, covered = torch.Generator().manual_seed(0), []
    labels = torch.zeros(300, dtype=torch.long)
    margins = torch.tensor([2.0, 3, 5]).repeat(100)[:, None] * torch.eye(4)[0]

    def sample():
        logits = confidence * (margins + torch.randn(300, 4, generator=generator))
        return Reading(logits, logits, logits[:, None], logits[:, :0])

    for _ in range(100):
        counts = calibration_counts(Guard({}), sample(), labels)
        guard = Guard(threshold_channels(counts, CalibrationOptions(), pytest.fail))
        covered.append(guard(sample()).prediction_set[:, 0].float().mean())
    assert 0.9 <= np.mean(covered) <= 0.92


def unequal_classes(sizes, generator):
    """The first class is easy, and the model hardly knows the others."""
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    logits = torch.randn(len(labels), len(sizes), generator=generator)
    logits[:, 0] += 2 + 2 * (labels == 0)
    logits += torch.eye(len(sizes))[labels]
    return Reading(logits, logits, logits[:, None], logits[:, :0]), labels


def coverage_by_class(sites, by_class):
    generator, covered = torch.Generator().manual_seed(0), []
    fresh, labels = unequal_classes([300] * len(sites[0]), generator)
    for _ in range(150):
        total = no_counts(len(sites[0]))
        for sizes, names in zip(sites, by_class, strict=True):
            counts = calibration_counts(Guard({}), *unequal_classes(sizes, generator))
            add_into(total, counts | {"conformal": sendable_rows(counts["conformal"], 10, names)})
        guard = Guard(threshold_channels(total, CalibrationOptions(), pytest.fail))
        is_covered = guard(fresh).prediction_set.gather(1, labels[:, None])
        covered.append(is_covered.view(-1, 300).float().mean(dim=1))
    return torch.stack(covered).mean(dim=0)


@pytest.mark.parametrize(
    "sizes", [[60, 5], [60, 2, 2, 2], [60, 5, 1, 0]], ids=["own", "shared", "too few to share"]
)
def test_classes_that_are_rare_at_every_site_are_covered(sizes):
    covered = coverage_by_class([sizes] * 4, [True] * 4)
    assert 0.89 <= covered.min() <= covered[1:].max() <= 0.98
    assert coverage_by_class([sizes] * 4, [False] * 4)[1:].max() < 0.5  # One threshold for all.


def test_a_site_that_withholds_its_classes_is_covered_too():
    assert coverage_by_class([[100, 0], [0, 50]], [True, False])[1] >= 0.89


def test_a_class_of_few_images_leaves_only_in_bands():
    sample = unequal_classes([10, 9], torch.Generator().manual_seed(0))
    rows = calibration_counts(Guard({}), *sample)["conformal"]
    sent = sendable_rows(rows, 10, by_class=True)
    assert sent[0].equal(rows[0])
    odds = Guard({}).nonconformity(sample[0])[10:, 1].sort().values
    tops = ODDS_EDGES.repeat_interleave(sent[1, :-1].long())
    torch.testing.assert_close(tops.float(), ((4 * odds.asinh()).ceil() / 4).sinh())


def test_too_few_images_rule_nothing_out():
    sample, warnings = unequal_classes([4, 4], torch.Generator().manual_seed(0)), []
    counts = calibration_counts(Guard({}), *sample)
    guard = Guard(threshold_channels(counts, CalibrationOptions(), warnings.append))
    assert guard(sample[0]).prediction_set.all()
    assert "every prediction set holds all classes" in warnings[-1]
