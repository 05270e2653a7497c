"""Collects each site's noised descriptor once, groups sites by them, and reports the shift."""

import torch
from fedwild.model_spec import ModelSpec

from fedwild.documents import Notes
from fedwild.methods.dp_descriptors import STEP, DPDescriptorsOptions
from fedwild.payload import scalars
from fedwild.privacy.descriptor import SENSITIVITY, Estimate, empty_descriptor
from strategies.contracts import Federation, Query, Release, Stage
from strategies.shift import find_domains, mmd_between, non_iid_index, stands_out_of_noise

MOST_SITES_IN_TABLE = 100


class Descriptors(Stage):
    """Its state has a channel for each site that was asked, empty if the site gave none."""

    describes_sites = True

    def __init__(self, options: DPDescriptorsOptions) -> None:
        super().__init__()
        self._options = options

    def before_round(self, federation: Federation) -> None:
        newcomers = [site for site in federation.members() if site.name not in self.state]
        if not newcomers:
            return
        query = Query(STEP, expect={"descriptor": empty_descriptor(federation.model_spec.labels)})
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
