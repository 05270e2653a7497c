import itertools
from fractions import Fraction
from math import comb

import numpy as np
import pytest

from fedwild.monitoring.monitor import errors_rose, fisher, inputs_shifted, level_of


def outcomes(*classes):
    """Each class is given as (errors, cases)."""
    return np.array(
        [
            (label, label + (case < errors))
            for label, (errors, cases) in enumerate(classes)
            for case in range(cases)
        ]
    )


def test_forty_errors_against_twenty_in_two_hundred():
    assert fisher(40, 200, 20, 200) == pytest.approx(0.00371, abs=5e-6)


@pytest.mark.parametrize("table", [(0, 5, 3, 9), (7, 30, 0, 12), (190, 200, 4, 1000)])
def test_fishers_test_equals_a_count_of_tables_however_far_out(table):
    hits, cases, reference_hits, reference_cases = table
    both, total = hits + reference_hits, cases + reference_cases
    ways = sum(comb(both, k) * comb(total - both, cases - k) for k in range(hits, cases + 1))
    assert fisher(*table) == pytest.approx(
        float(Fraction(ways, comb(total, cases))), rel=1e-6, abs=0
    )


def test_the_levels_of_all_windows_add_up_to_the_lifetime_rate():
    assert 0.04999 < sum(level_of(window, 0.05) for window in range(1, 100_000)) < 0.05


def test_the_overall_test_gets_half_the_level_and_the_classes_share_the_rest():
    assert errors_rose(outcomes((20, 100), (20, 100)), outcomes((10, 100), (10, 100))) == (
        pytest.approx(2 * 0.00371, abs=1e-5)
    )
    one_class = errors_rose(outcomes((10, 10), (30, 190)), outcomes((0, 10), (40, 190)))
    assert one_class == pytest.approx(2 * 2 / comb(20, 10))


def test_fewer_errors_are_no_evidence():
    assert errors_rose(outcomes((0, 200)), outcomes((90, 200))) == 1


def test_the_input_test_is_exact_over_every_way_to_deal_the_tested_halves():
    points = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
    window, reference, p_values = points[:8].copy(), points[8:].copy(), []
    pool = np.concatenate([window[1::2], reference[1::2]])
    for chosen in itertools.combinations(range(12), 4):
        window[1::2], reference[1::2] = pool[list(chosen)], np.delete(pool, chosen, axis=0)
        p_values.append(inputs_shifted(window, reference))
    assert min(p_values) == pytest.approx(3 / comb(12, 4))
    assert all(np.mean(np.array(p_values) <= level) <= level for level in set(p_values))


def test_a_clear_shift_passes_the_level_of_the_billionth_window():
    window, reference = np.random.default_rng(0).normal(size=(2, 200, 8)).astype(np.float32)
    assert inputs_shifted(window + 2, reference) < level_of(10**9, 0.025)


def test_a_model_whose_latents_are_all_alike_shows_no_shift():
    assert inputs_shifted(*np.ones((2, 50, 4), np.float32)) == 1
