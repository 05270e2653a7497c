"""Finds out whether knowing the site is enough to guess the label.

A model can then score well by telling scanners apart, without learning the disease.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from scipy import stats

from fedwild.documents import Notes
from fedwild.trust.diagnostics import auroc_of

TELLING_AUROC, TELLING_R2, LEVEL = 0.7, 0.25, 0.01


def site_shortcut(domains: Mapping[str, Notes]) -> Notes | None:
    """Return the label that the domain of a test image says most about, if that is much."""
    found = [*_of_classes(domains), *_of_values(domains)]
    return max(found, key=lambda each: each["score"], default=None)


def _of_classes(domains: Mapping[str, Notes]) -> Iterator[Notes]:
    tables = {name: score["by_class"] for name, score in domains.items() if "by_class" in score}
    labels: Notes = next(iter(tables.values()), {})
    for label in labels:
        rows = {name: own[label] for name, own in tables.items() if "negatives" in own[label]}
        rows = {name: row for name, row in rows.items() if row["n"] + row["negatives"]}
        counts = np.array([[row["negatives"], row["n"]] for row in rows.values()]).reshape(-1, 2)
        if len(counts) < 2 or not counts.sum(axis=0).all():
            continue
        shares = counts[:, 1] / counts.sum(axis=1)
        auroc = auroc_of(torch.from_numpy(counts[shares.argsort()].T.copy())) or 0
        if auroc >= TELLING_AUROC and stats.chi2_contingency(counts).pvalue < LEVEL / len(labels):
            by_domain = dict(zip(rows, shares.tolist(), strict=True))
            yield {"label": label, "metric": "auroc", "score": auroc, "domains": by_domain}


def _of_values(domains: Mapping[str, Notes]) -> Iterator[Notes]:
    known = {
        name: each for name, each in domains.items() if each.get("values", {}).get("deviation")
    }
    if len(known) < 2:
        return
    sizes = np.array([each["n"] for each in known.values()])
    means, deviations = np.array([list(each["values"].values()) for each in known.values()]).T
    between = sizes @ (means - sizes @ means / sizes.sum()) ** 2
    within, freedom = sizes @ deviations**2, (len(known) - 1, sizes.sum() - len(known))
    is_clear = stats.f.sf(between / freedom[0] / (within / freedom[1]), *freedom) < LEVEL
    if is_clear and (r2 := float(between / (between + within))) >= TELLING_R2:
        by_domain = dict(zip(known, means.tolist(), strict=True))
        yield {"label": None, "metric": "r2", "score": r2, "domains": by_domain}
