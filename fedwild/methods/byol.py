"""BYOL's options."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.methods import LabelFreeOptions

if TYPE_CHECKING:
    from models.network import Network


class BYOLOptions(LabelFreeOptions):
    """Learns features without labels: one view of an image predicts a slower copy's of another."""

    source = "Grill et al., Bootstrap Your Own Latent, NeurIPS 2020"
    task_needs = (Need.NO_LOSS,)
    order = 27

    momentum: float = Field(default=0.95, ge=0, le=1, description="Of the slower copy, per step.")
    whiten: bool = Field(
        default=True,
        description="Whiten the slower copy's answers over the batch, as in Ermolov et al., 2021. "
        "False is the paper's, whose features shrink to a few directions in a short run.",
    )

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.SHARES_LATENTS}

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Add BYOL's projector and predictor."""
        from models.vector_network import PROJECTION, projector

        model = inner()
        model.add_module("projector", projector(model.latent_size))
        model.add_module("predictor", projector(PROJECTION))
        return model
