"""Options for generalization adjustment."""

from pydantic import Field

from fedwild.config.schema import Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import WeighingOptions


class GeneralizationAdjustmentOptions(WeighingOptions):
    """Gives more weight to sites where the global model lags their own last model most.

    The gap is measured on validation images, and centred over the sites that report one. A pruned
    site's own model is the global one with its trained channels put in.
    """

    source = "Zhang et al., Generalization Adjustment, CVPR 2023"

    step_size: float = Field(
        default=0.2, ge=0, description="How far weights move in round 1. It falls linearly to 0."
    )

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = (
            "how much worse the shared model does on validation images than the site's own"
        )
        return (ChannelSpec("gap", description, "train", optional=True),)

    def conflicts(self) -> dict[Trait, str]:
        return super().conflicts() | {Trait.NOISES_STATISTICS: "no DP covers the gaps"}
