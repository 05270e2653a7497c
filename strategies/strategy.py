"""The one Flower Strategy, which runs every recipe: a round from its messages to its new model."""

from collections.abc import Callable, Iterable, Sequence
from logging import INFO
from random import Random
from typing import Self

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from torch import nn

from fedwild.config.schema import MethodOptions, Trait
from fedwild.documents import Notes
from fedwild.errors import FedWildError, InputError
from fedwild.messages.channels import JOINING
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload, nest, weights_of
from fedwild.seeding import derive_seed
from fedwild.selection import select
from models.network import Network
from strategies.aggregation import Aggregation, Exchange, Screen, SumLost, ValidationCurve
from strategies.contracts import Query, Release, Stage
from strategies.methods import stages_of
from strategies.plain_nodes import PlainNodes
from strategies.sites.exchange import SiteExchange
from strategies.sites.federation import SiteFederation

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]


class FedWildStrategy(Strategy):
    """Trains a model through stages, which are what the run's methods do at the server.

    It talks either to FedWild's sites, through a `SiteFederation`, or to ordinary ClientApps,
    through `PlainNodes`. `configure_train` and `aggregate_train` are the same for both.
    """

    def __init__(self, stages: Sequence[Stage], nodes: SiteFederation | PlainNodes) -> None:
        self.nodes = nodes
        self.aggregation = Aggregation(stages, nodes.channels())
        self.notes: Notes = {}
        """What happened in the latest round: who took part, with what weight, and so on."""
        self._members: dict[str, FedWildStrategy] = {"": self}
        """The strategy of each model that is trained apart, by the prefix of its weights' names."""
        self._workflow_state: Channel = {}
        self._sites_met = 0

    @classmethod
    def for_sites(cls, federation: SiteFederation, states: dict[str, Payload]) -> Self:
        """Return the strategy that the federation's config describes.

        `states` has what stages and workflows remembered. From now on they keep it there.
        """
        strategy = cls([], federation)
        strategy._plan(federation, states)
        return strategy

    def _plan(self, sites: SiteFederation, states: dict[str, Payload], prefix: str = "") -> None:
        config = sites.config
        stages = stages_of(config, sites.model_spec)
        stages += [Screen(config.round.max_update_ratio), ValidationCurve(sites.task)]
        for stage in stages:
            key = stage.name if stage.describes_sites else prefix + stage.name
            stage.state = states.setdefault(key, stage.state)
        self.nodes, self.aggregation = sites, Aggregation(stages, sites.channels())
        sites.collect = self.aggregation.collect
        self._workflow_state = states.setdefault(f"{prefix}workflow", {}).setdefault("state", {})
        apart = {} if prefix else sites.of_members()
        self._members = {name: FedWildStrategy([], each) for name, each in apart.items()}
        for name, member in self._members.items():
            member._plan(apart[name], states, name)
        self._members = self._members or {"": self}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Give each invited site its model, and what the stages broadcast."""
        if isinstance(self.nodes, PlainNodes):
            self._exchange: Exchange = self.nodes
            self._invited = self.nodes.sample(server_round, arrays, config, grid)
        self._base, aggregation = weights_in(arrays), self.aggregation
        request = aggregation.collect.request(
            self._exchange, aggregation, self._base, self._invited
        )
        return self._exchange.messages(*request)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Fold the replies in as they come. Without a quorum of good ones, nothing changes."""
        exchange, aggregation, base = self._exchange, self.aggregation, self._base
        answers = exchange.read(replies)
        result = aggregation.collect.train(exchange, aggregation, base, self._invited, answers)
        self._good_replies = len(result.shares)
        if self._good_replies < exchange.needed:
            if isinstance(self.nodes, PlainNodes):
                raise self.nodes.too_few(server_round, self._good_replies)
            return None, None
        weights, self.notes = aggregation.conclude(base, self.nodes.members(), result)
        return as_arrays(weights), self._shares()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """As FedAvg does. FedWild's sites instead validate as they train, to save a message."""
        if isinstance(self.nodes, PlainNodes):
            return self.nodes.fedavg.configure_evaluate(server_round, arrays, config, grid)
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """As FedAvg does, or else return the sites' metrics for the model that they were sent."""
        if isinstance(self.nodes, PlainNodes):
            return self.nodes.fedavg.aggregate_evaluate(server_round, replies)
        return known_metrics(self.notes.get("validation_before", {}))

    def summary(self) -> None:
        """Log the stages."""
        names = ", ".join(type(stage).__name__ for stage in self.aggregation.stages)
        log(INFO, "\t├──> Stages: %s", names)
        if isinstance(self.nodes, PlainNodes):
            self.nodes.fedavg.summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> Result:
        """Train up to round `num_rounds`, going on from any that FedWild's sites have had.

        Flower's own loop serves ordinary ClientApps. For sites, a round may also have to wait for
        a quorum, follow a workflow, or train several models. Their deadline is `round.deadline`.
        """
        if isinstance(self.nodes, PlainNodes):
            settings = timeout, train_config, evaluate_config, evaluate_fn
            return super().start(grid, initial_arrays, num_rounds, *settings)
        federation, result = self.nodes, Result(arrays=initial_arrays)
        if num_rounds != federation.config.rounds:
            raise InputError(
                f"The sites planned their learning rates and budgets for {federation.config.rounds}"
                f" rounds, not {num_rounds}. Add rounds={num_rounds} to the overrides."
            )
        if train_config or evaluate_config:
            raise InputError(
                "FedWild's sites take their settings as overrides. Give `connect` those."
            )
        if evaluate_fn and not federation.round and (metrics := evaluate_fn(0, initial_arrays)):
            result.evaluate_metrics_serverapp[0] = metrics
        for number in range(federation.round + 1, num_rounds + 1):
            if any(stage.has_stalled() for stage in self.aggregation.stages):
                break
            result.arrays = as_arrays(self._round(number, weights_in(result.arrays), grid))
            result.train_metrics_clientapp[number] = self._shares()
            if metrics := self.aggregate_evaluate(number, []):
                result.evaluate_metrics_clientapp[number] = metrics
            if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)):
                result.evaluate_metrics_serverapp[number] = metrics
        return result

    @property
    def federation(self) -> SiteFederation:
        """FedWild's sites."""
        if isinstance(self.nodes, PlainNodes):
            raise InputError("This needs FedWild's ClientApp. Call `connect` first.")
        return self.nodes

    def initial_weights(self) -> Channel:
        """Return a new model's weights."""
        return {
            prefix + name: each
            for prefix, member in self._members.items()
            for sites in [member.federation]
            for name, each in weights_of(sites.model_spec.initialised(sites.config.seed)).items()
        }

    def final_weights(self, arrays: ArrayRecord) -> Channel:
        """Return the weights once the stages have had their last say, as on BatchNorm."""
        federation, final = self.federation, Channel()
        federation.wait_for_sites(0)
        if len(capable := federation.full_model_members()) < len(federation.members()):
            federation.warn(
                f"Only {', '.join(site.name for site in capable) or 'no site'} may run the full "
                "model. Detectors know only those sites' images; other sites score their own "
                "narrow models."
            )
        for prefix, member in self._members.items():
            weights, member.federation.round = _under(prefix, weights_in(arrays)), federation.round
            if federation.config.providers(Trait.SOLVES_HEAD):
                member._meet_newcomers()
            for stage in member.aggregation.stages:
                weights = stage.finish(member.federation, weights)
            final |= {prefix + name: each for name, each in weights.items()}
        return final

    def release(self, weights: Channel) -> Release:
        """Give the final weights their detectors and thresholds."""
        release, federation, stages = Release(weights), self.federation, self.aggregation.stages
        for at, stage in enumerate(stages, start=1):
            later = (ask for each in stages[at:] for ask in each.release_asks(federation, release))
            with federation.asking_ahead(later):
                stage.release(federation, release)
        return release

    def evaluation(self, release: Release, expect: Payload) -> Query:
        """Return a run's last step, in which each site scores as much of the model as it holds."""
        config = self.federation.config
        others = {"others": nest(**release.others)} if release.others else {}

        def model_for(site: Participant) -> Payload:
            if config.holds_full_model(site.level):
                own = release.joining.get(site.name) if JOINING.name in expect else None
                joining = {JOINING.name: own} if own else {}
                return {"weights": release.weights, **release.guard, **others, **joining}
            return {"weights": self.aggregation.recover.outgoing(release.weights, site)}

        return Query("evaluate", expect, model_for)

    def _shares(self) -> MetricRecord:
        shares = self.notes.get("weights", {})
        return MetricRecord({f"weight/{site}": share for site, share in shares.items()})

    def _round(self, number: int, weights: Channel, grid: Grid) -> Channel:
        federation, notes = self.federation, []
        federation.round = number
        federation.take_in_arrivals()
        for prefix, member in self._members.items():
            current = member._take_round(number, _under(prefix, weights), grid)
            weights = weights | {prefix + name: each for name, each in current.weights.items()}
            notes.append(_joined(current.trainings))
        self.notes = _joined(notes) | ({"members": notes} if len(notes) > 1 else {})
        for name, weight in self.notes.get("weights", {}).items():
            federation.registry.members[name].rounds_joined += 1
            federation.registry.members[name].weight = weight
        return weights

    def _meet_newcomers(self) -> None:
        federation, stages = self.federation, self.aggregation.stages
        if self._sites_met < (joined := len(federation.everyone())):
            self._sites_met = joined
            for at, stage in enumerate(stages, start=1):
                later = (ask for each in stages[at:] for ask in each.first_asks(federation))
                with federation.asking_ahead(later):
                    stage.meet(federation)

    def _take_round(self, number: int, weights: Channel, grid: Grid) -> "_Round":
        federation, stages = self.federation, self.aggregation.stages
        federation.round, config = number, federation.config
        self._meet_newcomers()
        for stage in stages:
            stage.before_round(federation)
        for stage in stages:
            weights = stage.prepare(federation, weights)
        current = _Round(self, grid, weights, self._workflow_state)
        workflows = (config.methods[name] for name in config.providers(Trait.ORDERS_ROUND))
        next(workflows, MethodOptions()).take_round(current)
        for stage in stages if number < config.rounds else ():
            try:
                stage.after_round(federation, current.weights)
            except FedWildError as error:
                # The round itself is sound, and must not be lost with its afterthought.
                federation.warn(f"{stage.name} keeps its earlier state. {error}")
        return current

    def _train(self, current: "_Round", sites: list[Participant] | None) -> Notes:
        """Take Flower's three steps, and again if the quorum is missed and may yet be met."""
        federation, number, arrays = self.federation, current.number, as_arrays(current.weights)

        def attempt(exchange: SiteExchange) -> tuple[ArrayRecord | None, int]:
            self._exchange, self._invited = exchange, sites or current.sites
            messages = self.configure_train(number, arrays, ConfigRecord(), current.grid)
            replies = exchange.send_and_receive(messages)
            return self.aggregate_train(number, replies)[0], self._good_replies

        joined = len(federation.members())
        wanted = len(sites) if sites else min(federation.config.round.sites or joined, joined)
        trained, exchange = federation.with_quorum("train", wanted, attempt)
        current.weights = weights_in(trained or arrays)
        absent = federation.absent() | exchange.reasons()
        federation.report_failures("train", absent)
        who = {"invited": list(exchange.invited), "contributed": list(self.notes["weights"])}
        return {**who, "absent": absent, **self.notes}


class _Round:
    """One round of one model, as a workflow commands it. It is a `fedwild.Round`."""

    def __init__(
        self, strategy: FedWildStrategy, grid: Grid, weights: Channel, state: Channel
    ) -> None:
        self._strategy, self._federation = strategy, strategy.federation
        self.number, self.rounds = self._federation.round, self._federation.config.rounds
        self.grid, self.weights, self.state = grid, weights, state
        self.trainings: list[Notes] = []
        """The notes of each call of `train_sites`."""
        self._asked: set[str] = set()
        self._server_turns = 0

    @property
    def sites(self) -> list[Participant]:
        federation, config = self._federation, self._federation.config
        chosen = federation.present(federation.members())
        if config.round.selection != "all":
            random = Random(derive_seed(config.seed, "selection", self.number))
            chosen = select(chosen, config.round, random)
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
                chosen = None if sites is None else _by_name(sites)
                self.trainings.append(self._strategy._train(self, chosen))
        except SumLost as loss:
            self._federation.warn(f"Round {self.number} is lost, and the model unchanged: {loss}")
            lost = {"invited": loss.sites, "contributed": [], "absent": {}, "lost": str(loss)}
            self.trainings.append(lost)


def as_arrays(weights: Channel) -> ArrayRecord:
    """Return weights as Flower holds them."""
    return ArrayRecord(torch_state_dict=weights)


def weights_in(arrays: ArrayRecord) -> Channel:
    """Return the weights that Flower holds."""
    return dict(arrays.to_torch_state_dict())


def known_metrics(metrics: dict[str, float | None]) -> MetricRecord:
    """Return those that are defined, as Flower holds them."""
    return MetricRecord({name: each for name, each in metrics.items() if each is not None})


def _under(prefix: str, weights: Channel) -> Channel:
    return {k.removeprefix(prefix): each for k, each in weights.items() if k.startswith(prefix)}


def _joined(trainings: Sequence[Notes]) -> Notes:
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
