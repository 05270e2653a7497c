"""FedSR's options."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait

if TYPE_CHECKING:
    from models.network import Network


class FedSROptions(MethodOptions):
    """Makes latents short and noisy, and alike within a class, so that they hold little else.

    Training draws each latent from a Gaussian. Prediction takes its mean.
    """

    task_needs = (Need.LABELS,)
    source = "Nguyen et al., FedSR, NeurIPS 2022"
    neutral = {"norm_weight": 0, "information_weight": 0}

    norm_weight: float = Field(default=0.01, ge=0, description="The weight of the latents' length.")
    information_weight: float = Field(
        default=0.001,
        ge=0,
        description="The weight of the KL divergence to the class's learned Gaussian. At 0, "
        "latents are not drawn.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.TRAINS_PRIVATELY: "Opacus cannot follow its two passes through the head"}

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Add the latents' spread, and a Gaussian for each class."""
        from torch import nn

        model = inner()
        model.branches["spread"] = nn.Linear(model.backbone.out_channels, model.latent_size)
        priors = nn.Embedding(model.classes, 2 * model.latent_size)
        nn.init.zeros_(priors.weight)
        model.add_module("class_priors", priors)
        return model
