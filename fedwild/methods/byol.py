"""BYOL's options."""

from pydantic import Field

from fedwild.families.label_free import LabelFreeOptions
from fedwild.methods import Trait
from fedwild.tasks.cards import Need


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
