"""Options for feature-statistics mixing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.config.sections import WITHOUT_MAPS
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import RelayOptions

if TYPE_CHECKING:
    from fedwild.config.schema import Config

ROWS = 1


class StyleMixOptions(RelayOptions):
    """Gives early feature maps the channel means and deviations that other sites' images cause."""

    task_needs = (Need.IMAGES,)
    source = "After Zhou et al., Domain Generalization with MixStyle, ICLR 2021"
    neutral = {"probability": 0}

    probability: float = Field(
        default=0.5, ge=0, le=1, description="The chance that a layer is restyled in a step."
    )
    layers: int = Field(default=2, ge=1, description="How many of the first normalisations.")
    concentration: float = Field(
        default=0.1, gt=0, description="The a of Beta(a, a), from which the blend is drawn."
    )
    min_images: int = Field(
        default=10, ge=10, description="The fewest images in an average. Smaller sites send none."
    )

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the average response of early layers to the site's images, for other sites"
        counts = ("counts", "*/std")
        return (
            ChannelSpec("styles", description, "train", optional=True, opt_in=True, counts=counts),
        )

    def conflicts(self) -> dict[Trait, str]:
        return super().conflicts() | {
            Trait.WITHHOLDS_FULL_MODEL: "sites must measure the same channels"
        }

    def objections(self, config: "Config") -> Iterator[str]:
        if config.model.name in WITHOUT_MAPS:
            yield (
                f"style_mix needs feature maps, and model={config.model.name} has none. "
                "Choose a convolutional model, or add without=[style_mix]."
            )
