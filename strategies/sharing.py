"""Two ways to give sites what the others reported in the round before: pooled, or relayed."""

from collections.abc import Sequence
from random import Random

import torch

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload, pack_json
from fedwild.seeding import derive_seed
from strategies.contracts import Federation, RoundResult, Stage

MOST_PEERS = 16


class Pool(Stage):
    """Sends all sites the same: a channel's total, and whose reports it holds."""

    def __init__(self, channel: str, template: Channel) -> None:
        super().__init__()
        self._channel, self._template, self._round = channel, template, 0

    def before_round(self, federation: Federation) -> None:
        self._round = federation.round

    def broadcast(self, site: Participant) -> Payload:
        if "total" not in self.state:
            return {}
        return {self._channel: self.state["total"], f"{self._channel}.about": self.state["about"]}

    def sums(self) -> Payload:
        return {self._channel: self._template}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        self.state["total"] = result.sums[self._channel]
        about = {"round": self._round, "sites": [derive_seed(0, site.name) for site in sites]}
        self.state["about"] = pack_json(about)
        return {}


class Relay(Stage):
    """Sends each site the rows that some other sites last reported, without their names.

    Each row is an average over `counts` images. Rows with a count of 0 are padding.
    """

    def __init__(self, channel: str, template: Channel, seed: int) -> None:
        super().__init__()
        self._channel, self._template, self._seed, self._round = channel, template, seed, 0

    def before_round(self, federation: Federation) -> None:
        self._round = federation.round

    def broadcast(self, site: Participant) -> Payload:
        if not (peers := sorted(self.state.keys() - {site.name})):
            return {}
        random = Random(derive_seed(self._seed, self._channel, site.name, self._round))
        rows = [self.state[name] for name in random.sample(peers, min(len(peers), MOST_PEERS))]
        return {self._channel: {key: torch.cat([row[key] for row in rows]) for key in rows[0]}}

    def reports(self) -> Payload:
        return {self._channel: self._template}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        for site in sites:
            report = result.reports[site.name].get(self._channel)
            if report and (filled := report["counts"] > 0).any():
                self.state[site.name] = {key: each[filled] for key, each in report.items()}
        return {}

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        if federation.config.rounds and not self.state:
            federation.warn(
                f"{self.name} had no effect: no site sent its {self._channel}. A site needs enough "
                f"images, and `opt_in: [{self._channel}]` in its policy."
            )
        return weights
