"""DapperFL at the server (Jia et al., 2024): mask-aware recovery, and pruning for weak sites."""

import torch

from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.protocol import Participant
from fedwild.messages.updates import Update, UpdateSum
from fedwild.messages.wire import BadPayload, Channel, Payload, screen_channel
from fedwild.methods.dapperfl import DapperFLOptions
from fedwild.model_spec import ModelSpec
from models.pruning import (
    ChannelPlan,
    narrow_shape,
    narrow_widths,
    slice_weights,
    strongest_channels,
)
from strategies.aggregation import VARIANCES, Recover, Reduce
from strategies.contracts import Stage

MIN_COVERAGE = 0.1


class SitePruning(Recover):
    """Sends the full model. The site says which channels it kept."""

    def __init__(self, plan: ChannelPlan) -> None:
        super().__init__()
        self.plan = plan

    def recover(self, base: Channel, site: Participant, reply: Payload) -> Update:
        if site.level == FULL_LEVEL:
            return super().recover(base, site, reply)
        kept = self._kept(base, site, reply)
        widths = {group: len(indices) for group, indices in kept.items()}
        template = {
            name: each.new_empty(narrow_shape(self.plan, name, each.shape, widths), device="meta")
            for name, each in base.items()
        }
        screen_channel("weights", reply.get("weights", {}), template, VARIANCES)
        return Update.of_pruned(base, reply["weights"], self.plan, kept)

    def _kept(self, base: Channel, site: Participant, reply: Payload) -> Channel:
        widths = narrow_widths(self.plan, PRUNING_RATIOS[site.level])
        kept = reply.get("kept", {})
        screen_channel("kept", kept, {group: torch.arange(n) for group, n in widths.items()}, "*")
        for group, indices in kept.items():
            if (indices.diff() <= 0).any() or indices[-1] >= self.plan.widths[group]:
                raise BadPayload(f"kept '{group}' has repeated, unsorted or impossible indices")
        return kept


class ServerPruning(SitePruning):
    """Sends each site only the global model's strongest channels."""

    def outgoing(self, base: Channel, site: Participant) -> Channel:
        if site.level == FULL_LEVEL:
            return base
        return slice_weights(self.plan, base, self._kept(base, site, {}))

    def _kept(self, base: Channel, site: Participant, reply: Payload) -> Channel:
        return strongest_channels(self.plan, base, PRUNING_RATIOS[site.level])


class CoverageMean(Reduce):
    """Averages each weight over the sites that trained it, as HeteroFL does."""

    def start(self, base: Channel) -> UpdateSum:
        return UpdateSum(base, track_coverage=True)

    def change(self, updates: UpdateSum) -> Channel:
        floor = MIN_COVERAGE * updates.weight
        return {
            name: change / updates.coverage[name].clamp_min(floor)
            for name, change in updates.changes.items()
        }


def pruning_stages(options: DapperFLOptions, plan: ChannelPlan) -> list[Stage]:
    """Return the stages for a model with these channel groups."""
    recover = ServerPruning(plan) if options.prune_at == "server" else SitePruning(plan)
    return [recover, CoverageMean()] if options.aggregation == "coverage" else [recover]


def stages(options: DapperFLOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return pruning_stages(options, model_spec.plan())
