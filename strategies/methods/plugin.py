"""Runs a user's aggregation, each of whose hooks is a stage."""

import math
from collections.abc import Sequence
from typing import cast

import torch

from fedwild.errors import FedWildError
from fedwild.messages.protocol import Participant
from fedwild.messages.updates import UpdateSum
from fedwild.messages.wire import BadPayload, Channel, screen_channel
from fedwild.model_spec import ModelSpec
from fedwild.plugins.contracts import Aggregation, PluginOptions, name_in_config
from strategies.aggregation import Reduce, Weigh
from strategies.contracts import Stage
from strategies.ranking import KeptUpdates


class UsersStage(Stage):
    """Checks what the user's hook returns."""

    def __init__(self, hooks: Aggregation) -> None:
        super().__init__()
        self._hooks = hooks

    @property
    def name(self) -> str:
        return name_in_config(type(self._hooks).__name__)

    def _checked(self, hook: str, result: Channel, like: Channel) -> Channel:
        try:
            screen_channel("its result", result, like)
        except BadPayload as fault:
            raise FedWildError(f"Mend {type(self._hooks).__name__}.{hook}: {fault}.") from None
        return result


class Weights(UsersStage, Weigh):
    """Runs `weigh`."""

    def shares(self, sites: Sequence[Participant]) -> dict[str, float]:
        says = [float(each) for each in self._hooks.weigh(sites)]
        if len(says) != len(sites) or not all(0 < each < math.inf for each in says):
            raise FedWildError(
                f"Mend {type(self._hooks).__name__}.weigh: it must give each site a number above 0."
            )
        return {site.name: say / sum(says) for site, say in zip(sites, says, strict=True)}


class Combination(UsersStage, Reduce):
    """Runs `combine`. What a site pruned counts as unchanged."""

    def start(self, base: Channel) -> UpdateSum:
        return KeptUpdates(base)

    def change(self, updates: UpdateSum) -> Channel:
        kept = cast(KeptUpdates, updates)
        shares = torch.tensor(kept.weights, dtype=torch.float64) / kept.weight
        combined = {
            name: self._hooks.combine(kept.stacked(name).nan_to_num(), shares).double()
            for name in kept.changes
        }
        return self._checked("combine", combined, kept.changes)


class Revision(UsersStage):
    """Runs `revise`."""

    def revise(self, weights: Channel) -> Channel:
        revised = {name: each.clone() for name, each in weights.items()}
        self._hooks.revise(revised, self.state.setdefault("own", {}))
        return self._checked("revise", revised, weights)


def stages(options: PluginOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return a stage for each hook that the user has defined."""
    if not isinstance(options, Aggregation):
        return []
    kinds = {"weigh": Weights, "combine": Combination, "revise": Revision}
    return [kind(options) for hook, kind in kinds.items() if options.has(hook)]
