"""Options for disentanglement."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait

if TYPE_CHECKING:
    from models.network import Network


COLOUR_STATISTICS = 6


class DisentangleOptions(MethodOptions):
    """Gives an image's style a branch of its own, and keeps it out of the latents.

    Each batch is seen again through random filters. A style code must predict that view's colour
    means and deviations; the latents of the two views must agree, and be uncorrelated with the
    code. Prediction ignores the code. Uncorrelated is not independent.
    """

    neutral = {"weight": 0}

    weight: float = Field(default=0.1, ge=0, description="The weight of each of the three terms.")
    style_size: int = Field(default=32, ge=1, description="The size of the style code.")

    def provides(self) -> set[Trait]:
        return {Trait.COUPLES_EXAMPLES, Trait.CHANGES_PIXELS}

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Add the style branch, and the layer that reads colour statistics from its code."""
        from torch import nn

        model = inner()
        model.branches["style"] = nn.Linear(model.backbone.out_channels, self.style_size)
        model.add_module("style_reader", nn.Linear(self.style_size, COLOUR_STATISTICS))
        return model
