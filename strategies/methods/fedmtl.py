"""FedMTL at the server: splits the targets into the groups that help one another most."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, average_of, weighted_by
from fedwild.methods.fedmtl import FedMTLOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.maps.options import DenseOptions
from strategies.contracts import Federation, Query, Release, Stage


class TargetSplit(Stage):
    """Until the split, the spare trunks are kept as copies of the one in use."""

    def __init__(self, options: FedMTLOptions, targets: Sequence[str]) -> None:
        super().__init__()
        self._options, self._targets = options, targets

    def revise(self, weights: Channel) -> Channel:
        if weights["route"].any():
            return weights
        return {name: weights[_in_first_trunk(name)].clone() for name in weights}

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        is_due = federation.round > self._options.split_round(federation.config.rounds)
        if weights["route"].any() or not is_due:
            return weights
        size = len(self._targets)
        template = weighted_by(1, {"gains": torch.zeros(size, size, dtype=torch.float64)})
        query = Query("fedmtl.measure", {"affinity": template}, Query.to_all({"weights": weights}))
        total = federation.total(query, federation.members())
        self.state["affinity"] = average_of(total.sums["affinity"])
        route = best_route(self.state["affinity"]["gains"], self._options.groups)
        return weights | {"route": torch.tensor(route)}

    def release(self, federation: Federation, release: Release) -> None:
        route = release.weights["route"].tolist()
        groups = [
            [name for name, own in zip(self._targets, route, strict=True) if own == trunk]
            for trunk in sorted(set(route))
        ]
        gains = self.state.get("affinity", {}).get("gains")
        release.findings["fedmtl"] = {
            "groups": groups,
            "targets": list(self._targets),
            "affinity": None if gains is None else gains.tolist(),
        }


def best_route(gains: Tensor, groups: int) -> list[int]:
    """Return each target's group, such that the targets' summed scores are highest.

    A target scores the mean gain that it gets from the others in its group. Alone it scores the
    mean of all that it gives and gets, since its gain from itself would make every target a loner.
    """
    table, everyone = gains.tolist(), range(len(gains))

    def score(route: list[int], own: int) -> float:
        others = [each for each in everyone if each != own]
        got = [table[each][own] for each in others if route[each] == route[own]]
        got = got or [(table[each][own] + table[own][each]) / 2 for each in others]
        return float(sum(got) / len(got))

    routes = _partitions(len(gains), groups)
    return max(routes, key=lambda route: sum(score(route, own) for own in everyone))


def _partitions(size: int, groups: int, start: tuple[int, ...] = (0,)) -> Iterator[list[int]]:
    """Yield each way to form exactly that many groups, numbered as they first appear."""
    if len(start) < size:
        for group in range(min(max(start) + 2, groups)):
            yield from _partitions(size, groups, (*start, group))
    elif max(start) + 1 == groups:
        yield list(start)


def _in_first_trunk(name: str) -> str:
    return f"trunks.0.{name.split('.', 2)[2]}" if name.startswith("trunks.") else name


def stages(options: FedMTLOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [TargetSplit(options, cast(DenseOptions, model_spec.task).target_names())]
