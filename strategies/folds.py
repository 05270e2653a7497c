"""Leaves domains out in turn, and estimates from that what a new site will get."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance

from scipy import stats

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.tasks.whole_image import Figure

CONFIDENCE = 0.8
Folds = dict[str, list[Participant]]


def new_site_estimate(folds: dict[str, Figure], metric: str) -> Notes | None:
    """Return the folds' mean score, and an interval for one more fold's."""
    if len(folds) < 2:
        return None
    scores = [each.value for each in folds.values()]
    # A few folds may agree by luck, so their spread is at least what their sizes imply.
    spread = max(variance(scores), fmean(each.variance for each in folds.values()))
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(scores) - 1)
    margin, mean = float(reach * (spread * (1 + 1 / len(scores))) ** 0.5), fmean(scores)
    return {
        "metric": metric,
        "estimate": mean,
        "low": mean - margin if metric == "r2" else max(0.0, mean - margin),
        "high": min(1.0, mean + margin),
        "sites": dict(zip(folds, scores, strict=True)),
    }


def folds_of(sites: Sequence[Participant], most: int) -> Folds:
    """Sites of one domain leave together, unless there is no other domain."""
    domains = defaultdict(list)
    for site in sites:
        domains[site.domain or site.name].append(site)
    if len(domains) == 1:
        domains.clear()
        domains |= {site.name: [site] for site in sites}
    names = sorted(domains)
    shared = (names[start::most] for start in range(min(most, len(names))))
    return {", ".join(own): [site for name in own for site in domains[name]] for own in shared}
