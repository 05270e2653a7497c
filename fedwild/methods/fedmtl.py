"""Options for FedMTL."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from models.dense import DenseNetwork
    from models.network import Network


class FedMTLOptions(MethodOptions):
    """Trains all targets on one encoder, measures their affinity, then splits them into groups.

    Each group goes on from a copy of the shared encoder. The copies travel from round 1, so that
    the model's shape never changes.
    """

    source = (
        "Zhuang et al., MAS: Towards Resource-Efficient Federated Multiple-Task Learning, ICCV 2023"
    )
    task_needs = (Need.TARGETS,)
    order = 26  # After `contours`, so that every encoder has them.

    groups: int = Field(
        default=2, ge=2, le=9, description="How many encoders there are in the end."
    )
    together_share: float = Field(
        default=0.3, gt=0, lt=1, description="The share of the rounds before the split."
    )
    batches: int = Field(default=3, ge=1, description="The batches on which a site measures.")
    step_size: float = Field(
        default=0.01, gt=0, description="The gradient step whose effect is measured."
    )

    def split_round(self, rounds: int) -> int:
        """Return the last round in which the targets share an encoder."""
        return max(1, math.floor(self.together_share * rounds))

    def provides(self) -> set[Trait]:
        return {Trait.ROUTES_TARGETS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "how much a step on each target lowers each other target's loss"
        return (ChannelSpec("affinity", description, "fedmtl.measure", summed=True),)

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.WITHHOLDS_FULL_MODEL: "every site measures affinity on the full model"}

    def objections(self, config: "Config") -> Iterator[str]:
        task = config.task_options
        if 1 < len(task.target_names()) < self.groups:
            yield f"fedmtl.groups={self.groups} is more than there are targets. Lower it."
        if config.rounds == 1 and not config.start_from:
            yield "fedmtl needs a round before its split and one after. Raise rounds."

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Add the encoders that the targets will be split among."""
        make = cast(Callable[[], "DenseNetwork"], inner)
        model = make()
        model.adopt([make() for _ in range(self.groups - 1)], [0] * len(model.decoders))
        return model
