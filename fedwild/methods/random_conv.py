"""Options for random convolutions."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait


class RandomConvOptions(MethodOptions):
    """Restyles each image with a random filter and a small warp, so that shape must decide."""

    source = "Xu et al., Robust and Generalizable Visual Representation Learning, ICLR 2021"
    needs_whole_step = False
    order = 30
    neutral = {"probability": 0, "warp": 0}

    probability: float = Field(
        default=0.7,
        ge=0,
        le=1,
        description="The share of images that are filtered. Lower it where colour carries the "
        "label.",
    )
    warp: float = Field(
        default=0.15,
        ge=0,
        le=0.5,
        description="The bound of rotation (radians), shear, log stretch and shift (half-widths). "
        "Log zoom goes twice as far.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS}
