"""Collects each site's noised descriptor once, groups sites by them, and reports the shift."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from fedwild.documents import Notes
from fedwild.messages.wire import scalars
from fedwild.methods.dp_descriptors import STEP, DPDescriptorsOptions
from fedwild.model_spec import ModelSpec
from fedwild.privacy.descriptor import SENSITIVITY, Estimate, empty_descriptor
from strategies.contracts import Ask, Federation, Query, Release, Stage

NOISE_ALLOWANCE = 3.3
"""The 99.9% point of a chi-squared over 8 features, as a multiple of its mean."""
MAX_SKETCH_ERROR = 0.125
"""Squared. Two such sites' sketches lie 0.5 apart by noise alone, as far as distinct domains."""


def stands_out_of_noise(estimate: Estimate) -> bool:
    """Say whether a site has enough images for its descriptor to be worth reporting."""
    return estimate.squared_error("sketch") <= MAX_SKETCH_ERROR


def find_domains(estimates: Mapping[str, Estimate], min_shift: float) -> dict[str, str]:
    """Return each site's domain, named after its first site.

    A domain's sites all lie within `min_shift` of each other, once noise is allowed for.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    names = sorted(estimates)
    if len(names) < 2:
        return {name: f"like {name}" for name in names}
    distances, noise = _pairwise(estimates, "mean")
    rows, columns = torch.triu_indices(len(names), len(names), offset=1)
    excess = (distances / (NOISE_ALLOWANCE * noise + min_shift**2))[rows, columns]
    # Complete linkage, or one small site, whose noise makes it resemble all, would bridge domains.
    clusters = fcluster(linkage(excess.numpy(), "complete"), 1, criterion="distance").tolist()
    return {
        name: f"like {names[clusters.index(cluster)]}"
        for name, cluster in zip(names, clusters, strict=True)
    }


def mmd_between(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, float]]:
    """Return the MMD of each pair of sites, less what the noise adds to it on average."""
    distances, noise = _pairwise(estimates, "sketch")
    values = (distances - noise).clamp_min(0).sqrt().tolist()
    names = sorted(estimates)
    table: dict[str, dict[str, float]] = {name: {} for name in names}
    for (row, first), (column, second) in itertools.product(enumerate(names), repeat=2):
        table[first][second] = round(values[row][column], 4)
    return table


def non_iid_index(label_shares: Tensor, counts: Tensor) -> float:
    """Return the sites' mean earth mover's distance from the pooled label shares."""
    weights = counts / counts.sum()
    distances = (label_shares - weights @ label_shares).abs().sum(dim=1) / 2
    return float(weights @ distances)


def _pairwise(estimates: Mapping[str, Estimate], block: str) -> tuple[Tensor, Tensor]:
    """Return the squared distances between sites' means, and what noise alone would give."""
    ordered = [estimates[name] for name in sorted(estimates)]
    means = torch.stack([each.mean(block) for each in ordered])
    errors = means.new_tensor([each.squared_error(block) for each in ordered])
    return torch.cdist(means, means).square(), errors[:, None] + errors[None, :]


MOST_SITES_IN_TABLE = 100


class Descriptors(Stage):
    """Its state has a channel for each site that was asked, empty if the site gave none."""

    describes_sites = True

    def __init__(self, options: DPDescriptorsOptions) -> None:
        super().__init__()
        self._options = options

    def first_asks(self, federation: Federation) -> list[Ask]:
        query = Query(STEP, expect={"descriptor": empty_descriptor(federation.model_spec.labels)})
        return [(query, [site for site in federation.members() if site.name not in self.state])]

    def meet(self, federation: Federation) -> None:
        [(query, newcomers)] = self.first_asks(federation)
        if not newcomers:
            return
        replies = federation.each(query, newcomers)
        multiplier = self._options.mechanism(federation.config).noise_multiplier
        for site in newcomers:
            self.state[site.name] = {}
            if reply := replies.get(site.name):
                self.state[site.name] = reply["descriptor"] | scalars(std=multiplier * SENSITIVITY)
        domains = find_domains(self._estimates(), self._options.min_shift)
        for site in federation.members():
            site.found_domain = domains.get(site.name)

    def release(self, federation: Federation, release: Release) -> None:
        if not (estimates := self._estimates()):
            return
        clear = {name: each for name, each in estimates.items() if stands_out_of_noise(each)}
        measures: Notes = {
            "found_domains": {site.name: site.found_domain for site in federation.members()},
            "too_small_to_compare": sorted(estimates.keys() - clear.keys()),
            "non_iid_index": None,
            "mmd": None,
        }
        if len(clear) > 1:
            shares = torch.stack([each.label_shares for each in clear.values()])
            counts = shares.new_tensor([each.count for each in clear.values()])
            measures["non_iid_index"] = non_iid_index(shares, counts)
            measures["mmd"] = mmd_between(clear) if len(clear) <= MOST_SITES_IN_TABLE else None
        release.findings.setdefault("shift", {}).update(
            {name: {"value": value, "privacy": "dp"} for name, value in measures.items()}
        )

    def _estimates(self) -> dict[str, Estimate]:
        return {
            name: Estimate(sums, float(sums["std"]))
            for name, sums in sorted(self.state.items())
            if sums
        }


def stages(options: DPDescriptorsOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Descriptors(options)]
