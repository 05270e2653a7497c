"""MocoSFL's options."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.families.label_free import LabelFreeOptions
from fedwild.families.split import SplitLearningOptions
from fedwild.tasks.cards import Need

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class MocoSFLOptions(SplitLearningOptions, LabelFreeOptions):
    """Split learning without labels: the server contrasts all sites' images with one another."""

    source = "Li et al., MocoSFL, ICLR 2023"
    task_needs = (Need.NO_LOSS,)

    momentum: float = Field(default=0.95, ge=0, le=1, description="Of the key encoder, per step.")
    temperature: float = Field(default=0.2, gt=0, description="Divides the cosines.")
    queue: int = Field(default=1024, ge=1, description="Earlier keys that serve as negatives.")

    def objections(self, config: "Config") -> Iterator[str]:
        return SplitLearningOptions.objections(self, config)
