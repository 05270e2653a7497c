"""A site's change to the global model, and the running sum of such changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedwild.messages.wire import Channel
from models.pruning import WHOLE, ChannelPlan, Region, kept_region

RUNNING_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Update:
    """The change to the part of each float tensor that a site trained.

    Integer buffers, such as batch counters, are never averaged and so have no change.
    """

    changes: Channel
    regions: Mapping[str, Region] = field(default_factory=dict)
    """Where each change lies in its full tensor. Absent: all of it."""

    @classmethod
    def of_full(cls, base: Channel, trained: Channel) -> "Update":
        """Return the update of a site that trained the whole model."""
        return cls({name: trained[name] - each for name, each in floats(base).items()})

    @classmethod
    def of_pruned(
        cls, base: Channel, trained: Channel, plan: ChannelPlan, kept: Channel
    ) -> "Update":
        """Return the update of a site that trained only the `kept` channels."""
        regions = {
            name: kept_region(plan, name, each.shape, kept) for name, each in floats(base).items()
        }
        changes = {name: trained[name] - base[name][region] for name, region in regions.items()}
        return cls(changes, regions)

    def norm(self) -> float:
        """Return the L2 norm of the change to the parameters."""
        return parameter_norm(self.changes)


class UpdateSum:
    """Weighted updates, summed in float64 at full shape. What a site pruned adds nothing."""

    def __init__(self, base: Channel, *, track_coverage: bool = False) -> None:
        self.weight = 0.0
        self.changes = _zeros(base)
        self.coverage = _zeros(base) if track_coverage else {}
        """For each entry, the weight of the sites that trained it."""

    def add(self, update: Update, weight: float) -> None:
        """Fold in one update."""
        self.weight += weight
        for name, change in update.changes.items():
            region = update.regions.get(name, WHOLE)
            if region is WHOLE:
                self.changes[name].add_(change, alpha=weight)
            else:
                self.changes[name][region] += weight * change.double()
            if self.coverage:
                self.coverage[name][region] += weight

    def as_vectors(self) -> Channel:
        """Return the sum as flat vectors, which is the form in which it can be masked."""
        return {
            part: torch.cat([tensors[name].flatten() for name in sorted(tensors)])
            for part, tensors in self._parts().items()
        }

    def add_vectors(self, vectors: Channel, weight: float) -> None:
        """Fold in a sum of updates, of this total weight, that is in the form of `as_vectors`."""
        self.weight += weight
        for part, tensors in self._parts().items():
            names = sorted(tensors)
            pieces = vectors[part].split([tensors[name].numel() for name in names])
            for name, piece in zip(names, pieces, strict=True):
                tensors[name] += piece.view(tensors[name].shape)

    def _parts(self) -> dict[str, Channel]:
        return {"changes": self.changes} | ({"coverage": self.coverage} if self.coverage else {})


def floats(weights: Channel) -> Channel:
    """Return the tensors that are averaged."""
    return {name: tensor for name, tensor in weights.items() if tensor.is_floating_point()}


def parameter_norm(weights: Channel) -> float:
    """Return the L2 norm of the tensors that are trained by gradient."""
    trained = [
        each for name, each in floats(weights).items() if not name.endswith(RUNNING_STATISTICS)
    ]
    return math.hypot(*map(_norm, trained))


def _norm(tensor: Tensor) -> float:
    # Float64 is several times slower, and is needed only where squares overflow.
    quick = float(torch.linalg.vector_norm(tensor))
    return quick if math.isfinite(quick) else float(tensor.double().norm())


def _zeros(base: Channel) -> dict[str, Tensor]:
    return {
        name: torch.zeros(each.shape, dtype=torch.float64) for name, each in floats(base).items()
    }
