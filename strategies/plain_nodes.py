"""Ordinary ClientApps, which exchange Flower's usual records, and the model that they bring."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from logging import WARNING
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedwild.errors import FedWildError, InputError
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import BadPayload, Payload
from models.channel_groups import plan_channels
from models.pruning import ChannelPlan, slice_weights, strongest_channels
from strategies.contracts import Query

FAULTS = (RuntimeError, ValueError, LookupError, ArithmeticError, TypeError, AssertionError)
LEVEL_TOLERANCE = 0.1


@dataclass
class PlainNodes:
    """The nodes that FedAvg samples, as an `Exchange`. Each says its count when it replies."""

    fedavg: FedAvg
    levels: Sequence[int] = (FULL_LEVEL,)
    """Given to nodes in turn, as they are first sampled."""
    settings: Callable[[int, Participant], dict[str, float]] = lambda server_round, node: {}
    """What else a node's config holds."""
    translate: Callable[[Participant, dict[str, Any], Payload], None] = lambda *reply: None
    """Puts a reply's metrics and settings into the form that the stages expect."""
    specs: Mapping[str, ChannelSpec] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.needed = max(1, self.fedavg.min_train_nodes)
        self._node_levels: dict[int, int] = {}
        self._sampled: list[Participant] = []

    def channels(self) -> Mapping[str, ChannelSpec]:
        """No policy governs what they send."""
        return self.specs

    def members(self) -> list[Participant]:
        """Return the round's nodes: those that were sampled, and later those that replied."""
        return self._sampled

    def sample(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Participant]:
        """Return the round's nodes, in order of ID."""
        messages = self.fedavg.configure_train(server_round, arrays, config, grid)
        self._round, self._config = server_round, config
        self._sampled = [*map(self._node, sorted(each.metadata.dst_node_id for each in messages))]
        return self._sampled

    def messages(self, query: Query, sites: Sequence[Participant]) -> list[Message]:
        return [Message(self._content(query, each), int(each.name), query.step) for each in sites]

    def read(self, replies: Iterable[Message]) -> Iterator[tuple[Participant, Payload]]:
        """Read all at once, since the shares depend on every node's count."""
        parsed = []
        for reply in sorted(replies, key=lambda each: each.metadata.src_node_id):
            node = self._node(reply.metadata.src_node_id)
            try:
                parsed.append((node, self._payload(node, reply)))
            except BadPayload as fault:
                self.reject(node, str(fault))
        self._sampled[:] = [node for node, _ in parsed]
        return iter(parsed)

    def reject(self, site: Participant, reason: str) -> None:
        log(WARNING, "Rejected the reply of node %s: %s", site.name, reason)

    def too_few(self, server_round: int, good: int) -> FedWildError:
        """Return the error for a round that missed `min_train_nodes`."""
        return FedWildError(
            f"Round {server_round} had {good} good replies, and min_train_nodes is "
            f"{self.fedavg.min_train_nodes}. The log names each rejected node and the reason."
        )

    def _node(self, node: int) -> Participant:
        next_level = self.levels[len(self._node_levels) % len(self.levels)]
        return Participant(str(node), count=1, level=self._node_levels.setdefault(node, next_level))

    def _content(self, query: Query, node: Participant) -> RecordDict:
        payload = query.send(node)
        payload[self.fedavg.arrayrecord_key] = payload.pop("weights")
        records = {name: ArrayRecord(torch_state_dict=each) for name, each in payload.items()}
        settings = ConfigRecord({**self._config, **self.settings(self._round, node)})
        return RecordDict({**records, self.fedavg.configrecord_key: settings})

    def _payload(self, node: Participant, reply: Message) -> Payload:
        if reply.has_error():
            raise BadPayload(reply.error.reason or "it failed")
        content, count_key = reply.content, self.fedavg.weighted_by_key
        records: list[Any] = [*content.metric_records.values(), *content.config_records.values()]
        values = {key: value for record in records for key, value in record.items()}
        node.count = number_in(values, count_key)
        if not node.count:
            raise BadPayload(f"'{count_key}' is not positive")
        payload = {
            name: dict(record.to_torch_state_dict())
            for name, record in content.array_records.items()
        }
        payload["weights"] = payload.pop(self.fedavg.arrayrecord_key, {})
        self.translate(node, values, payload)
        return payload


def number_in(values: dict[str, Any], key: str) -> float:
    """Return a metric of a reply, or raise BadPayload."""
    value = values.get(key)
    if not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise BadPayload(f"'{key}' is missing, negative or not a finite number")
    return value


def checked_plan(model: nn.Module, image_size: int, colours: int) -> ChannelPlan:
    """Return the model's channel groups, once its narrowest slice has been seen to run."""
    trial, name = deepcopy(model).cpu().eval().requires_grad_(), type(model).__name__
    images = torch.zeros(2, colours, image_size, image_size)
    try:
        trial(images)
    except FAULTS as error:
        raise InputError(
            f"{name} cannot take a batch shaped {tuple(images.shape)}: {error}. "
            "Check image_size and colours."
        ) from None
    try:
        plan, weights = plan_channels(trial, image_size, colours), trial.state_dict()
        kept = strongest_channels(plan, weights, max(PRUNING_RATIOS.values()))
        for key, compact in slice_weights(plan, weights, kept).items():
            trial.state_dict(keep_vars=True)[key].data = compact
        trial(images)
    except FAULTS as error:
        raise InputError(
            f"{name} does not run with fewer channels: {error}. Take sizes from its tensors, as "
            "flatten(1) does, instead of writing them into its forward pass."
        ) from None
    if not plan.widths:
        raise InputError(
            f"{name} has no layer that can be pruned. It needs a Conv2d or Linear before its last "
            "one, whose normalisation, if any, is BatchNorm2d or a GroupNorm of one group. Change "
            "that, or use FedAvg."
        )
    left, wanted = _size(trial) / _size(model), 1 - max(PRUNING_RATIOS.values())
    if left > wanted + LEVEL_TOLERANCE:
        warnings.warn(
            f"{name} keeps {left:.0%} of its parameters at the narrowest level, not {wanted:.0%}: "
            "many of its layers cannot be pruned.",
            stacklevel=3,
        )
    return plan


def _size(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())
