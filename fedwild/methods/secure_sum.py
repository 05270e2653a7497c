"""Options for secure sums."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait
from fedwild.levels import Level
from fedwild.messages.channels import ANY_STEP, ChannelSpec
from fedwild.messages.protocol import Name
from fedwild.options import Options

if TYPE_CHECKING:
    from fedwild.config.schema import Config

REVEAL_STEP = "secure_sum.reveal"
REPEATED_STEPS = {
    "bn_recalibration.measure": "layer",
    "continual.score": "stage",
    "early_stopping.score": "after_round",
    "foogd.fit": "exchange",
    "private_head.errors": "exchange",
}
"""The steps with several sums in a round, and the argument that tells them apart."""


class Terms(Options):
    """How a site is to mask its reply. It travels as a request's `delivery`, the same for all."""

    step: str
    """Says which upload to reveal the seed of. An upload's label is the site's own choice."""
    attempt: int
    members: list[Name]
    shares: dict[Name, Annotated[float, Field(ge=0, le=1)]] = {}
    """The weight of each member's model update."""
    levels: dict[Name, Level] = {}
    with_coverage: bool = False


class SecureSumOptions(MethodOptions):
    """Masks updates and additive statistics, so that the server sees only their sum."""

    source = "Pairwise and self masks, after Bonawitz et al., CCS 2017"
    neutral = {}
    order = 95
    min_sites = 3

    def provides(self) -> set[Trait]:
        return {Trait.MASKS_SUMS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        return (
            ChannelSpec(
                "mask_check", "a masked zero, which tests the masks", ANY_STEP, public=True
            ),
            ChannelSpec("mask_seed", "the key to the site's own mask", REVEAL_STEP, public=True),
        )

    def objections(self, config: "Config") -> Iterator[str]:
        for other in config.providers(Trait.WITHHOLDS_FULL_MODEL):
            yield (
                f"secure_sum has every site mask a vector of the full model's size, which "
                f"{other}.prune_at=server is there to avoid. Set {other}.prune_at=site."
            )
        if (config.round.sites or self.min_sites) < self.min_sites:
            yield f"secure_sum needs {self.min_sites} sites in each round. Raise round.sites."
