"""Dealing a domain's images to simulated sites.

A partitioner sorts the images into strata and gives each site a share of each stratum. Every split
is assigned by the same shares, so a site is tested on the mix that it trains on.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fedwild.data import balanced
from fedwild.data.cache import short_hash
from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages, Indices
from fedwild.data.options import DataOptions
from fedwild.data.splits import SplitImages, position, unit_names
from fedwild.errors import InputError

Shares = NDArray[np.float64]
"""Shaped (strata, sites). Each row sums to one."""


def partition_units(
    divided: SplitImages,
    sites: int,
    options: DataOptions,
    columns: Sequence[int],
    seed: int,
) -> Indices:
    """Return each image's site. `columns` picks the attributes for the attributes partition."""
    key = short_hash("partition", seed, class_key(divided.images.name))
    rng = np.random.default_rng(key)
    if options.partition == "attributes":
        strata, shares = _by_attributes(divided.images, columns, sites, options.alpha, rng)
    else:
        present, strata = np.unique(divided.images.labels, return_inverse=True)
        shares = _SHARES_BY_CLASS[options.partition](len(present), sites, options, rng)
    if options.split_rule == "balanced":
        return balanced.assign_units(divided, strata, shares, rng)
    return _assign_by_hash(divided, strata, shares, key)


def _even(classes: int, sites: int, options: DataOptions, rng: np.random.Generator) -> Shares:
    return np.full((classes, sites), 1 / sites)


def _label_skew(classes: int, sites: int, options: DataOptions, rng: np.random.Generator) -> Shares:
    return rng.dirichlet(np.full(sites, options.alpha), size=classes)


def _size_skew(classes: int, sites: int, options: DataOptions, rng: np.random.Generator) -> Shares:
    return np.tile(rng.dirichlet(np.full(sites, options.alpha)), (classes, 1))


def _few_classes(
    classes: int, sites: int, options: DataOptions, rng: np.random.Generator
) -> Shares:
    each = min(options.classes_per_site, classes)
    if each * sites < classes:
        raise InputError(
            f"{sites} sites with {each} classes each cannot hold a domain's {classes} classes. "
            "Raise data.sites_per_domain or data.classes_per_site."
        )
    turns = np.arange(each * sites)
    holds = np.zeros((classes, sites))
    holds[rng.permutation(classes)[turns % classes], turns // each] = 1
    return holds / holds.sum(axis=1, keepdims=True)


_SHARES_BY_CLASS: dict[str, Callable[[int, int, DataOptions, np.random.Generator], Shares]] = {
    "domain": _even,
    "iid": _even,
    "dirichlet": _label_skew,
    "quantity": _size_skew,
    "classes": _few_classes,
}


def _by_attributes(
    images: DomainImages, columns: Sequence[int], sites: int, alpha: float, rng: np.random.Generator
) -> tuple[Indices, Shares]:
    """COALA's hierarchical Dirichlet (Zhuang et al., 2024, appendix C).

    Each value of the first attribute is shared among the sites by a Dirichlet draw. Below it, each
    site draws its own mix of the next attribute, with concentrations in proportion to how common
    the values are. A combination of values is assigned by the product of the draws along its path.
    """
    values = [tuple(entry.attributes[column] for column in columns) for entry in images.entries]
    leaves = sorted(set(values))
    tops = sorted({leaf[:1] for leaf in leaves})
    taste = dict(zip(tops, rng.dirichlet(np.full(sites, alpha), size=len(tops)), strict=True))
    for depth in range(1, len(columns)):
        counts = Counter(value[: depth + 1] for value in values)
        for parent, family in groupby(sorted(counts), key=lambda node: node[:-1]):
            children = list(family)
            prior = np.array([counts[child] for child in children])
            mix = rng.dirichlet(alpha * prior / prior.mean(), size=sites)
            taste.update(zip(children, taste[parent] * mix.T, strict=True))
    shares = np.array([taste[leaf] for leaf in leaves]) + np.finfo(float).tiny
    stratum_of = {leaf: index for index, leaf in enumerate(leaves)}
    return np.array([stratum_of[v] for v in values]), shares / shares.sum(axis=1, keepdims=True)


def _assign_by_hash(divided: SplitImages, strata: Indices, shares: Shares, key: int) -> Indices:
    """Give each unit to the site in whose share its own hash falls, so that it moves no other."""
    units, unit_of_image = np.unique(divided.units, return_inverse=True)
    names, ends = unit_names(divided.images), shares.cumsum(axis=1)
    sites = [
        ends[stratum].searchsorted(position(key, names[unit]) * ends[stratum, -1], "right")
        for unit, stratum in zip(units.tolist(), strata[units].tolist(), strict=True)
    ]
    return np.array(sites, np.int64)[unit_of_image]
