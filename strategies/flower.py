"""The stages as Flower strategies, which talk to ordinary ClientApps."""

from collections.abc import Iterable, Iterator, Sequence
from logging import INFO, WARNING
from typing import Any, Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedwild.config.sections import SitesOptions
from fedwild.config.validation import validate
from fedwild.errors import FedWildError, InputError
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import BadPayload, Channel, Payload, scalars, weighted_by
from fedwild.methods import dapperfl, group_dro
from models.pruning import slice_weights, strongest_channels
from strategies.aggregation import Aggregation
from strategies.contracts import Stage
from strategies.methods.dapperfl import pruning_stages
from strategies.methods.foogd import InterleavedScores
from strategies.methods.group_dro import WorstGroupWeights
from strategies.plain_model import checked_plan


class StagedStrategy(FedAvg):
    """Flower's FedAvg for sampling and evaluation, with stages for training replies.

    Other keyword arguments go to FedAvg. A bad reply is rejected and its node named; a round
    with fewer than `min_train_nodes` good replies raises.
    """

    def __init__(self, stages: Sequence[Stage], **fedavg: Any) -> None:
        super().__init__(**fedavg)
        self._aggregation = Aggregation(stages, specs={})
        self._base: Channel = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send each sampled node its model, and what the stages broadcast."""
        self._base = dict(arrays.to_torch_state_dict())
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in sorted(messages, key=lambda each: each.metadata.dst_node_id):
            node = message.metadata.dst_node_id
            site = Participant(str(node), count=1, level=self._level(node))
            payload = self._aggregation.outgoing(self._base, site)
            payload[self.arrayrecord_key] = payload.pop("weights")
            records = {name: ArrayRecord(torch_state_dict=each) for name, each in payload.items()}
            settings = ConfigRecord({**config, **self._settings(server_round, site)})
            message.content = RecordDict({**records, self.configrecord_key: settings})
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Return the new global arrays, and each contributing node's weight."""
        parsed = list(self._parse(replies))
        sites = [site for site, _ in parsed]
        result = self._aggregation.fold(
            self._base, sites, parsed, lambda site, reason: _reject(site.name, reason)
        )
        if len(result.shares) < max(self.min_train_nodes, 1):
            raise FedWildError(
                f"Round {server_round} had {len(result.shares)} good replies, and min_train_nodes "
                f"is {self.min_train_nodes}. The log names each rejected node and the reason."
            )
        weights, notes = self._aggregation.conclude(self._base, sites, result)
        shares = {f"weight/{node}": share for node, share in notes["weights"].items()}
        return ArrayRecord(torch_state_dict=weights), MetricRecord(shares)

    def summary(self) -> None:
        """Log the stages, and FedAvg's settings."""
        names = ", ".join(type(stage).__name__ for stage in self._aggregation.stages)
        log(INFO, "\t├──> Stages: %s", names)
        super().summary()

    def _level(self, node: int) -> int:
        return FULL_LEVEL

    def _settings(self, server_round: int, site: Participant) -> dict[str, float]:
        return {}

    def _read_extras(self, site: Participant, values: dict[str, Any], payload: Payload) -> None:
        """Put what an ordinary reply says into the form that the stages expect."""

    def _parse(self, replies: Iterable[Message]) -> Iterator[tuple[Participant, Payload]]:
        for reply in sorted(replies, key=lambda each: each.metadata.src_node_id):
            try:
                yield self._read(reply)
            except BadPayload as fault:
                _reject(str(reply.metadata.src_node_id), str(fault))

    def _read(self, reply: Message) -> tuple[Participant, Payload]:
        if reply.has_error():
            raise BadPayload(reply.error.reason or "it failed")
        content, node = reply.content, reply.metadata.src_node_id
        records: list[Any] = [*content.metric_records.values(), *content.config_records.values()]
        values = {key: value for record in records for key, value in record.items()}
        count = _number(values, self.weighted_by_key)
        if not count > 0:
            raise BadPayload(f"'{self.weighted_by_key}' is not positive")
        site = Participant(str(node), count, level=self._level(node))
        payload = {
            name: dict(record.to_torch_state_dict())
            for name, record in content.array_records.items()
        }
        payload["weights"] = payload.pop(self.arrayrecord_key, {})
        self._read_extras(site, values, payload)
        return site, payload


class GroupDRO(StagedStrategy):
    """Weighs up the groups that the global model serves worst.

    Besides its count, a reply gives the metric `loss`, which is that of the received model before
    any training, and may name its group in a ConfigRecord as `domain`.
    """

    def __init__(
        self,
        *,
        step_size: float = group_dro.GroupDROOptions().step_size,
        size_share: float = group_dro.GroupDROOptions().size_share,
        max_loss: float = group_dro.GroupDROOptions().max_loss,
        **fedavg: Any,
    ) -> None:
        options = {"step_size": step_size, "size_share": size_share, "max_loss": max_loss}
        self._options = validate(group_dro.GroupDROOptions, options)
        super().__init__([WorstGroupWeights(self._options)], **fedavg)

    def _read_extras(self, site: Participant, values: dict[str, Any], payload: Payload) -> None:
        share = min(_number(values, "loss") / self._options.max_loss, 1)
        payload["loss"] = scalars(share=share, rest=1 - share)
        site.domain = str(values["domain"]) if "domain" in values else None


class FOOGD(StagedStrategy):
    """Averages a score model, which travels as the ArrayRecord `score_model`, beside the model."""

    def __init__(self, initial_score_model: ArrayRecord, **fedavg: Any) -> None:
        self._scores = InterleavedScores(dict(initial_score_model.to_torch_state_dict()))
        super().__init__([self._scores], **fedavg)

    @property
    def score_model(self) -> ArrayRecord:
        """The global score model."""
        return ArrayRecord(torch_state_dict=self._scores.state["score_model"])

    def _read_extras(self, site: Participant, values: dict[str, Any], payload: Payload) -> None:
        payload["score_model"] = weighted_by(site.count, payload.get("score_model", {}))


class DapperFL(StagedStrategy):
    """Aggregates models of unequal width. `levels` are assigned to nodes as they are first sampled.

    A node's config has `pruning-ratio` and `fusion-alpha`. By default it is sent compact arrays and
    returns the same shapes, so it needs no code of FedWild. With `prune_at="site"`, it is sent the
    full model, and returns what `prune` gives.
    """

    def __init__(
        self,
        model: nn.Module,
        image_size: int,
        *,
        colours: int = 3,
        levels: Sequence[int] = tuple(PRUNING_RATIOS),
        prune_at: Literal["site", "server"] = "server",
        aggregation: Literal["recovery", "coverage"] = "recovery",
        **fedavg: Any,
    ) -> None:
        self._options = validate(
            dapperfl.DapperFLOptions, {"prune_at": prune_at, "aggregation": aggregation}
        )
        self._levels = validate(SitesOptions, {"levels": levels}).levels
        self._node_levels: dict[int, int] = {}
        self._plan = checked_plan(model, image_size, colours)
        super().__init__(pruning_stages(self._options, self._plan), **fedavg)

    def prune(self, arrays: ArrayRecord, ratio: float) -> tuple[ArrayRecord, ArrayRecord]:
        """At a node: return a full model's compact arrays, and the channels that were `kept`."""
        if ratio not in PRUNING_RATIOS.values():
            raise InputError(f"No level has the ratio {ratio}. Give the node's 'pruning-ratio'.")
        weights = arrays.to_torch_state_dict()
        kept = strongest_channels(self._plan, weights, ratio)
        compact = slice_weights(self._plan, weights, kept)
        return ArrayRecord(torch_state_dict=compact), ArrayRecord(torch_state_dict=kept)

    def _level(self, node: int) -> int:
        next_level = self._levels[len(self._node_levels) % len(self._levels)]
        return self._node_levels.setdefault(node, next_level)

    def _settings(self, server_round: int, site: Participant) -> dict[str, float]:
        alpha = self._options.fusion_share(server_round)
        return {"pruning-ratio": PRUNING_RATIOS[site.level], "fusion-alpha": alpha}


def _number(values: dict[str, Any], key: str) -> float:
    value = values.get(key)
    if not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise BadPayload(f"'{key}' is missing, negative or not a finite number")
    return value


def _reject(node: str, reason: str) -> None:
    log(WARNING, "Rejected the reply of node %s: %s", node, reason)
