import math

import pytest
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from scipy.optimize import brentq
from scipy.stats import norm

from fedwild.errors import InputError
from fedwild.privacy.accounting import _ORDERS, Mechanism, calibrate_noise, epsilon_of, merge

DELTA = 1e-5


def exact_delta(epsilon, multiplier):
    """The analytic Gaussian mechanism."""
    half, shift = 1 / (2 * multiplier), epsilon * multiplier
    return norm.cdf(half - shift) - math.exp(epsilon) * norm.cdf(-half - shift)


def test_ten_releases_cost_the_known_rdp_bound_above_the_exact_cost():
    exact = brentq(lambda epsilon: exact_delta(epsilon, 5 / math.sqrt(10)) - DELTA, 0.1, 10)
    assert exact == pytest.approx(2.5944, abs=1e-4)
    assert epsilon_of([Mechanism(5)] * 10, DELTA) == pytest.approx(2.8137, abs=1e-4)


def test_calibrated_noise_is_a_little_above_the_analytic_minimum():
    exact = brentq(lambda multiplier: exact_delta(1, multiplier) - DELTA, 1, 10)
    assert exact == pytest.approx(3.7306, abs=1e-4)
    assert exact < calibrate_noise(1, DELTA) < 1.1 * exact


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("epsilon", [0.02, 0.1, 3, 50])
def test_calibration_is_sound_and_tight_at_any_epsilon(epsilon):
    multiplier = calibrate_noise(epsilon, DELTA)
    assert exact_delta(epsilon, multiplier) <= DELTA < exact_delta(epsilon, multiplier / 1.25)


def test_calibration_counts_what_is_released_alongside():
    others = [Mechanism(8, steps=2)]
    multiplier = calibrate_noise(3, DELTA, sample_rate=0.02, steps=300, alongside=others)
    by_rounds = [Mechanism(multiplier, 0.02, 30)] * 10
    assert epsilon_of(by_rounds + others, DELTA) <= 3
    assert epsilon_of([Mechanism(multiplier / 1.001, 0.02, 300), *others], DELTA) > 3


def test_an_empty_history_is_free():
    assert epsilon_of([], DELTA) == 0


def test_equal_mechanisms_merge():
    history = [Mechanism(2, 0.1, 3), Mechanism(1)] * 1000
    assert merge(history) == (Mechanism(1, 1, 1000), Mechanism(2, 0.1, 3000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrate_noise(0.5, DELTA, alongside=[Mechanism(1)]), "already cost"),
        (lambda: calibrate_noise(1e-4, DELTA), "least that the accountant"),
        (lambda: calibrate_noise(1e9, DELTA), "too large"),
        (lambda: calibrate_noise(math.nan, DELTA), "Epsilon must"),
        (lambda: epsilon_of([], 0), "Delta must"),
        (lambda: Mechanism(0), "noise multiplier"),
        (lambda: Mechanism(1, 1.5), "sample rate"),
        (lambda: Mechanism(1, 1, -3), "Steps"),
    ],
)
def test_impossible_requests_say_why(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(
    "mechanism", [(0.4, 0.2, 6), (1.1, 0.01, 2000), (4, 0.4, 100), (300, 1, 1)]
)
def test_skipping_orders_gives_what_opacus_finds_over_all_of_them(mechanism):
    noise, rate, steps = mechanism
    costs = compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=_ORDERS)
    expected, _ = get_privacy_spent(orders=_ORDERS, rdp=costs, delta=DELTA)
    assert epsilon_of([Mechanism(*mechanism)], DELTA) == expected
