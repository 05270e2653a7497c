"""Options for multi-task learning."""

from typing import get_args

from pydantic import Field, field_validator

from fedwild.families.dense import DenseOptions, TargetName
from fedwild.tasks.cards import Need


class MultitaskOptions(DenseOptions):
    """Several targets at each pixel, from a shared encoder and a decoder each."""

    targets: tuple[TargetName, ...] = Field(
        default=get_args(TargetName), description="Two targets or more."
    )

    @field_validator("targets")
    @classmethod
    def _several(cls, targets: tuple[TargetName, ...]) -> tuple[TargetName, ...]:
        if len(distinct := tuple(dict.fromkeys(targets))) < 2:
            raise ValueError("Give two targets or more. For one alone, set task to its name")
        return distinct

    def target_names(self) -> tuple[str, ...]:
        return self.targets

    def meets(self) -> set[Need]:
        return super().meets() | {Need.TARGETS}
