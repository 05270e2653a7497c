"""Options for mixup across sites."""

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import RelayOptions

ROWS = 16


class CrossMixupOptions(RelayOptions):
    """Also trains on blends of local latents with other sites' averaged latents and labels.

    A site averages over fixed, disjoint groups of images, most of which are of one class.
    """

    task_needs = (Need.LABELS,)
    source = "After Zhang et al., mixup, ICLR 2018, and Yoon et al., FedMix, ICLR 2021"
    neutral = {"weight": 0}

    weight: float = Field(default=1.0, ge=0, description="The weight of the loss on the blends.")
    concentration: float = Field(
        default=0.2, gt=0, description="The a of Beta(a, a), from which the blend is drawn."
    )
    min_images: int = Field(
        default=10, ge=10, description="The fewest images in an average. Smaller sites send none."
    )

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the average latent and label of groups of images, for other sites"
        counts = ("counts", "labels")
        return (
            ChannelSpec(
                "latent_means", description, "train", optional=True, opt_in=True, counts=counts
            ),
        )
