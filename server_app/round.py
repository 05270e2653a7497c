"""One round of one model, as a workflow commands it."""

from collections.abc import Sequence
from random import Random

import torch
from torch import nn

from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, weights_of
from fedwild.seeding import derive_seed
from fedwild.selection import select
from models.network import Network
from strategies.aggregation import Aggregation, SumLost
from strategies.contracts import RoundResult
from strategies.sites.exchange import SiteExchange
from strategies.sites.federation import SiteFederation


class ServerRound:
    """Implements `fedwild.plugins.contracts.Round`."""

    def __init__(
        self, federation: SiteFederation, aggregation: Aggregation, weights: Channel, state: Channel
    ) -> None:
        self.number, self.rounds = federation.round, federation.config.rounds
        self.weights, self.state = weights, state
        self.trainings: list[Notes] = []
        """The notes of each call of `train_sites`."""
        self._federation, self._aggregation = federation, aggregation
        self._asked: set[str] = set()
        self._server_turns = 0

    @property
    def sites(self) -> list[Participant]:
        federation, config = self._federation, self._federation.config
        random = Random(derive_seed(config.seed, "selection", self.number))
        chosen = select(federation.present(federation.members()), config.round, random)
        return _by_name(chosen)

    def model(self) -> Network:
        return self._federation.model_spec.loaded(self.weights, torch.device("cpu"))

    def use(self, model: nn.Module) -> None:
        weights = weights_of(model)
        if {k: each.shape for k, each in weights.items()} != {
            k: each.shape for k, each in self.weights.items()
        }:
            raise FedWildError(
                "The workflow gave `use` another architecture. Start from `model()`."
            )
        self.weights = weights

    def train_at_server(self, epochs: int = 1) -> None:
        model, federation = self.model(), self._federation
        self._server_turns += 1
        federation.server.train(model, federation.task, epochs, self.number, self._server_turns)
        self.use(model)

    def train_sites(self, sites: Sequence[Participant] | None = None) -> None:
        names = {site.name for site in (self._federation.members() if sites is None else sites)}
        if again := names & self._asked:
            # Privacy budgets, masks and what sites remember all go by the round.
            raise FedWildError(
                f"The workflow asked {min(again)} to train twice in a round. Use more rounds."
            )
        self._asked |= names
        try:
            if names:
                self.trainings.append(self._train(None if sites is None else _by_name(sites)))
        except SumLost as loss:
            self._federation.warn(f"Round {self.number} is lost, and the model unchanged: {loss}")
            lost = {"invited": loss.sites, "contributed": [], "absent": {}, "lost": str(loss)}
            self.trainings.append(lost)

    def _train(self, sites: list[Participant] | None) -> Notes:
        federation, aggregation, base = self._federation, self._aggregation, self.weights

        def attempt(exchange: SiteExchange) -> tuple[RoundResult, int]:
            result = federation.collect.train(exchange, aggregation, base, sites or self.sites)
            return result, len(result.shares)

        wanted = len(sites) if sites else self._wanted()
        result, exchange = federation.with_quorum("train", wanted, attempt)
        self.weights, notes = aggregation.conclude(base, federation.members(), result)
        absent = federation.absent() | exchange.reasons()
        federation.report_failures("train", absent)
        return {
            "invited": list(exchange.invited),
            "contributed": list(notes["weights"]),
            "absent": absent,
            **notes,
        }

    def _wanted(self) -> int:
        members = len(self._federation.members())
        return min(self._federation.config.round.sites or members, members)


def joined(trainings: Sequence[Notes]) -> Notes:
    """Return several trainings' notes as one: who took part in any, and their mean weights."""
    if len(trainings) == 1:
        return trainings[0]
    shares = [each["weights"] for each in trainings if "weights" in each]
    contributed = sorted({name for each in shares for name in each})
    return next(iter(trainings), {}) | {
        "invited": sorted({name for each in trainings for name in each["invited"]}),
        "contributed": contributed,
        "absent": {name: why for each in trainings for name, why in each["absent"].items()},
        "weights": {
            name: sum(each.get(name, 0) for each in shares) / len(shares) for name in contributed
        },
    }


def _by_name(sites: Sequence[Participant]) -> list[Participant]:
    return sorted(sites, key=lambda site: site.name)
