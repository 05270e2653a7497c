import numpy as np
import pytest
from scipy import stats

from fedwild_cli.studies.holdout_scores import over_images, over_seeds


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 20), (60, 60), (870, 1500)])
def test_one_domain_gets_wilsons_interval(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert over_images([right / count], [count]) == pytest.approx(expected, abs=1e-12)


def test_the_interval_of_a_mean_over_domains_covers_95_percent():
    truth, counts = np.array([0.97, 0.8, 0.4]), np.array([60, 400, 90])
    draws = np.random.default_rng(0).binomial(counts, truth, (4000, 3)) / counts
    low, high = np.array([over_images(list(each), list(counts)) for each in draws]).T
    assert 0.935 < np.mean((low < truth.mean()) & (truth.mean() < high)) < 0.965


def test_one_seed_has_no_interval():
    assert over_seeds([0.5]) is None
