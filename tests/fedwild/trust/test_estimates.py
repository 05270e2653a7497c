import numpy as np
import pytest
from scipy.stats import binomtest

from fedwild.trust.estimates import (
    balanced,
    difference,
    noised_balanced,
    noised_share,
    pool,
    wilson,
)


@pytest.mark.parametrize(("right", "n"), [(0, 1), (1, 2), (0, 30), (30, 30), (781, 1500)])
def test_the_interval_is_scipys_wilson(right, n):
    expected = binomtest(right, n).proportion_ci(method="wilson")
    assert wilson(right / n, n).interval == pytest.approx(tuple(expected), abs=1e-7)


def test_a_difference_has_the_interval_of_newcombes_worked_example():
    assert difference(wilson(56 / 70, 70), wilson(48 / 80, 80)) == pytest.approx(
        (0.2, 0.0524, 0.3339), abs=1e-4
    )


def test_what_is_undefined_stays_undefined():
    assert pool([(None, 5), (0.5, 0)]) is None
    pooled = pool([(1.0, 10), (None, 7), (0.0, 30)])
    assert (pooled.value, pooled.n) == (0.25, 40)


@pytest.mark.parametrize(
    ("sites", "images", "truth"), [(1, 1500, 0.5), (2, 300, 0.9), (3, 20, 0.8), (100, 100, 0.97)]
)
def test_noised_intervals_hold_the_truth_where_plain_ones_do_not(sites, images, truth):
    rng, std, held = np.random.default_rng(0), 20, []
    for _ in range(600):
        right = rng.binomial(images, truth, sites)
        counts = np.stack([right, images - right], 1) + rng.normal(0, std, (sites, 2))
        counts = counts.clip(0)
        if total := round(counts.sum()):
            plain = wilson(counts[:, 0].sum() / counts.sum(), total)
            wide = noised_share(plain, counts.tolist(), std)
            held.append([each.low <= truth <= each.high for each in (plain, wide)])
    plain, wide = np.mean(held, axis=0)
    assert plain < 0.92 < 0.93 <= wide


def test_noise_costs_a_large_site_little_width():
    plain = wilson(0.5, 10_000)
    wide = noised_share(plain, [(5000, 5000)], 20)
    assert 1 < (wide.high - wide.low) / (plain.high - plain.low) < 1.05


def by_class(right, cases):
    rows = zip(right, cases, strict=True)
    return {i: {"n": n, "sensitivity": r / n if n else None} for i, (r, n) in enumerate(rows)}


def test_a_class_without_cases_counts_neither_for_the_mean_nor_for_guessing():
    found = balanced(by_class([90, 0, 5], [100, 0, 10]))
    assert (found.value, found.guessing) == pytest.approx((0.7, 0.5))
    assert balanced(by_class([0, 0], [0, 0])) == (None, None, None)
    assert balanced(by_class([50, 0], [50, 0])).is_better is None


@pytest.mark.parametrize("cases", [(500, 100, 8), (5, 5, 5), (900, 900, 0)])
@pytest.mark.parametrize("answers", [(1, 0, 0), (0.5, 0.3, 0.2)])
def test_a_model_that_ignores_the_image_seldom_passes_with_or_without_noise(cases, answers):
    rng, passes = np.random.default_rng(0), []
    for right in rng.binomial(cases, answers, (400, 3)):
        counts = np.stack([right, cases - right], 1)[:, None] / 2 + rng.normal(0, 10, (3, 2, 2))
        noised = noised_balanced(counts.clip(0).tolist(), 10)
        passes.append([balanced(by_class(right, cases)).is_better, noised.is_better])
    assert np.mean(passes, axis=0).max() < 0.05


def test_noise_leaves_a_figure_only_where_every_class_stands_clear_of_it():
    common = [[(900, 100)], [(700, 300)]]
    clear, exact = noised_balanced(common, 20), balanced(by_class([900, 700], [1000, 1000]))
    assert clear.value == pytest.approx(0.8)
    assert clear.estimate.low < exact.estimate.low
    assert noised_balanced([*common, [(25, 0)]], 20) == (None, None, True)
