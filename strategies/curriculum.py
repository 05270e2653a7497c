"""Which classes each round of a continual run is about."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from fedwild.errors import InputError
from fedwild.methods.continual import ContinualOptions
from strategies.contracts import Federation


@dataclass(frozen=True)
class Curriculum:
    """Stages are counted from 0."""

    arrivals: Tensor
    """The stage in which each class arrives. Those of a parent run have -1."""
    stages: int
    rounds: int

    @classmethod
    def of(cls, federation: Federation) -> Self:
        """Return the run's."""
        config, classes = federation.config, federation.registry.classes
        if inherited := federation.registry.inherited:
            return cls(
                -torch.tensor([name in inherited for name in classes]).long(), 1, config.rounds
            )
        if (stages := cast(ContinualOptions, config.methods["continual"]).stages) > len(classes):
            raise InputError(f"continual.stages={stages} is more than there are classes. Lower it.")
        return cls(torch.arange(len(classes)) * stages // len(classes), stages, config.rounds)

    def stage_of(self, round_number: int) -> int:
        """Return the stage of a round, counted from 1."""
        return (round_number - 1) * self.stages // max(1, self.rounds)

    def ends_stage(self, round_number: int) -> bool:
        """Say whether the next round is in another stage."""
        return self.stage_of(round_number + 1) > self.stage_of(round_number)
