"""What the options of all methods that weigh sites have in common."""

from pydantic import Field

from fedwild.channels import ChannelSpec
from fedwild.methods import MethodOptions, Trait


class WeighingOptions(MethodOptions):
    """Replaces weights by size with weights of its own."""

    order = 10
    neutral = {"size_share": 1}

    size_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The share of weight given by size, since noisy labels attract the rest.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.WEIGHS_SITES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.WITHHOLDS_FULL_MODEL: "it must measure the full model at every site, or weight "
            "follows weak hardware (recipe=edge weighs sites by size)"
        }


class LossWeighingOptions(WeighingOptions):
    """Weighs by the loss of the global model, before local training."""

    max_loss: float = Field(
        default=5.0,
        gt=0,
        description="Each image's loss is capped here, which bounds a site's pull.",
    )
    sample: int | None = Field(
        default=None,
        ge=1,
        description="The loss is measured on this many random images in each round. Unset, and "
        "under `dp_statistics`: on all.",
    )

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the shared model's average loss on the site's training images"
        # The entries are sums of an image's share of `max_loss`, and of the rest of it.
        return (ChannelSpec("loss", description, "train", sensitivity=1.0, counts=("*",)),)
