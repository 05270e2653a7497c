"""What Gaussian releases cost together, by Opacus's Rényi accountant.

Neighbouring data sets differ by adding or removing one record. Opacus imports torch, so it is
loaded only when a cost has to be computed.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fedwild.errors import InputError

# Opacus's own orders end at 63, which is loose below epsilon 0.3 and cannot reach 0.1.
# Above 1024 its binomial coefficients overflow.
_ORDERS = (
    *(1 + tenth / 10 for tenth in range(1, 100)),
    *range(11, 64),
    *(round(64 * 2 ** (step / 8)) for step in range(33)),
)
_TOLERANCE = 1.001
_LEAST_NOISE, _MOST_NOISE = 2.0**-6, 2.0**20


@dataclass(frozen=True)
class Mechanism:
    """`steps` Gaussian releases, each on a Poisson sample of the records.

    The noise's standard deviation is `noise_multiplier` times the release's L2 sensitivity.
    """

    noise_multiplier: float
    sample_rate: float = 1.0
    steps: int = 1

    def __post_init__(self) -> None:
        if not 0 < self.noise_multiplier < math.inf:
            raise InputError(f"A noise multiplier must be above 0, not {self.noise_multiplier}.")
        if not 0 < self.sample_rate <= 1:
            raise InputError(f"A sample rate must be in (0, 1], not {self.sample_rate}.")
        if not (self.steps >= 1 and float(self.steps).is_integer()):
            raise InputError(f"Steps must be a whole number from 1 up, not {self.steps}.")

    def changing(self, records: int) -> "Mechanism":
        """Return what to charge where neighbours differ by so many records, added or removed.

        The noise is a sum of that many independent parts, and each part hides one of the records.
        """
        multiplier = self.noise_multiplier / math.sqrt(records)
        return Mechanism(multiplier, self.sample_rate, self.steps * records)


def merge(history: Iterable[Mechanism]) -> tuple[Mechanism, ...]:
    """Return a history of the same cost, sorted, in which equal mechanisms are one entry."""
    steps: Counter[tuple[float, float]] = Counter()
    for each in history:
        steps[float(each.noise_multiplier), float(each.sample_rate)] += int(each.steps)
    return tuple(Mechanism(*kind, count) for kind, count in sorted(steps.items()))


def check_delta(delta: float) -> None:
    """Raise InputError unless `delta` is a probability that differential privacy can use."""
    if not 0 < delta < 1:
        raise InputError(f"Delta must lie between 0 and 1, not {delta}. A usual value is 1e-5.")


def epsilon_of(history: Sequence[Mechanism], delta: float) -> float:
    """Return an upper bound on the epsilon that all of `history` costs at `delta`."""
    check_delta(delta)
    return _epsilon(merge(history), delta) if history else 0.0


def calibrate_noise(
    epsilon: float,
    delta: float,
    *,
    sample_rate: float = 1.0,
    steps: int = 1,
    alongside: Sequence[Mechanism] = (),
) -> float:
    """Return the least noise multiplier, to 0.1%, that keeps the whole cost within `epsilon`.

    The whole cost is that of `steps` releases at `sample_rate` and of everything `alongside`.
    """
    if not 0 < epsilon < math.inf:
        raise InputError(f"Epsilon must be a number above 0, not {epsilon}. Usual: 1 to 8.")
    if (taken := epsilon_of(alongside, delta)) >= epsilon:
        raise InputError(
            f"No noise can keep the cost within epsilon {epsilon:g}, since the other releases "
            f"already cost {taken:.4g}. Raise epsilon, or give the other releases less of it."
        )

    def cost(multiplier: float) -> float:
        return epsilon_of([*alongside, Mechanism(multiplier, sample_rate, steps)], delta)

    return _bisect(cost, epsilon, *_bracket(cost, epsilon))


def _bracket(cost: Callable[[float], float], epsilon: float) -> tuple[float, float]:
    """Return a multiplier that is too small, and twice that, which is enough."""
    enough = 1.0
    while cost(enough) > epsilon:
        if enough >= _MOST_NOISE:
            raise InputError(
                f"No noise can keep the cost within epsilon {epsilon:g}: the least that the "
                f"accountant can certify here is {cost(enough):.4g}. Raise epsilon."
            )
        enough *= 2
    while cost(enough / 2) <= epsilon:
        if enough <= _LEAST_NOISE:
            raise InputError(f"Epsilon {epsilon:g} is too large to protect anyone. Usual: 1 to 8.")
        enough /= 2
    return enough / 2, enough


def _bisect(cost: Callable[[float], float], epsilon: float, short: float, enough: float) -> float:
    while enough > short * _TOLERANCE:
        middle = math.sqrt(short * enough)
        short, enough = (short, middle) if cost(middle) <= epsilon else (middle, enough)
    return enough


@lru_cache(maxsize=4096)
def _epsilon(history: tuple[Mechanism, ...], delta: float) -> float:
    """Return the least bound over all orders, of which Opacus is slow to compute each.

    The Rényi cost grows with the order, so one order's cost rules out many above it.
    """
    best, least_costs = math.inf, dict.fromkeys(_ORDERS, 0.0)
    while open_orders := [
        a for a, cost in least_costs.items() if cost + _conversion(a, delta) < best
    ]:
        order = open_orders[len(open_orders) // 2]
        cost = sum(e.steps * _step_cost(e.noise_multiplier, e.sample_rate, order) for e in history)
        best = min(best, _bound(order, cost, delta))
        least_costs = {
            a: max(cost, least_costs[a]) if a > order else least_costs[a]
            for a in open_orders
            if a != order
        }
    return max(0.0, best)


@lru_cache(maxsize=4096)
def _conversion(order: float, delta: float) -> float:
    return _bound(order, 0.0, delta)


def _bound(order: float, cost: float, delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings():
        # The bound holds at every order; the warning only says that another might be tighter.
        warnings.filterwarnings("ignore", "Optimal order is the")
        return float(get_privacy_spent(orders=order, rdp=cost, delta=delta)[0])


@lru_cache(maxsize=2**16)
def _step_cost(noise_multiplier: float, sample_rate: float, order: float) -> float:
    from opacus.accountants.analysis.rdp import compute_rdp

    [cost] = compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=1, orders=[order])
    return float(cost)
