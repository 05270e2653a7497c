"""Options for amplitude exchange."""

from pydantic import Field

from fedwild.config.schema import Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import RelayOptions

ROWS = 4


class AmplitudeMixOptions(RelayOptions):
    """Gives images the light and colour of other sites, by mixing low Fourier amplitudes.

    Phase, which holds the shapes, never leaves. The averaged amplitudes still tell other sites
    something of a site's images.
    """

    source = "After Liu et al., FedDG, CVPR 2021"
    order = 28
    neutral = {"probability": 0}

    probability: float = Field(default=0.5, ge=0, le=1, description="The share of images mixed.")
    max_frequency: float = Field(
        default=0.1,
        ge=0,
        lt=0.5,
        description="The highest frequency, as a share of the image size.",
    )
    min_images: int = Field(
        default=32, ge=32, description="The fewest images in an average. Smaller sites send none."
    )

    def radius(self, image_size: int) -> int:
        """Return the highest frequency that is exchanged."""
        return int(self.max_frequency * image_size)

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the average light and colour of groups of images, for other sites"
        return (
            ChannelSpec(
                "amplitudes", description, "train", optional=True, opt_in=True, counts=("*",)
            ),
        )
