"""Options for gradient alignment."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec


class GradientAlignOptions(MethodOptions):
    """Shapes the latents so that every site asks the same change of the last layer."""

    task_needs = (Need.LABELS,)
    source = "Guo et al., FedIIR, ICML 2023"
    neutral = {"weight": 0}

    weight: float = Field(default=1e-3, ge=0, description="The penalty's weight.")
    decay: float = Field(
        default=0.95, ge=0, lt=1, description="How much of the shared gradient a round keeps."
    )

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS, Trait.COUPLES_EXAMPLES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the gradient of the shared model's last layer on the site's images"
        return (ChannelSpec("head_gradient", description, "train", summed=True, counts=("count",)),)

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.REPLACES_HEAD: "it needs a last layer with weights"}
