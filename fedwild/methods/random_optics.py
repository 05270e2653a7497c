"""Options for random optics."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait


class RandomOpticsOptions(MethodOptions):
    """Shows images as other cameras would: unevenly lit, blurred, faint and noisy."""

    needs_whole_step = False
    order = 32
    neutral = {"probability": 0}

    probability: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The share of images that get uneven light and, apart from that, a worse lens.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS}
