"""FedICON's options."""

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.methods import AdaptingOptions, ViewOptions


class FedICONOptions(AdaptingOptions, ViewOptions):
    """Learns by contrast between classes, and adapts to test images by contrast between views."""

    source = "Tan et al., Is Heterogeneity Notorious?, NeurIPS 2023"
    task_needs = (Need.LABELS,)
    order = 35
    neutral = {"weight": 0}

    weight: float = Field(default=0.5, ge=0, description="Of the contrastive loss in training.")
    temperature: float = Field(default=0.2, gt=0, description="Divides the cosines.")
    test_steps: int = Field(default=20, ge=0, description="Steps on the test images.")
    test_lr: float = Field(default=0.001, gt=0, description="Their learning rate.")
    test_anchor: float = Field(
        default=1.0, ge=0, description="Holds the adapted weights near the trained ones."
    )

    def provides(self) -> set[Trait]:
        return AdaptingOptions.provides(self) | ViewOptions.provides(self)
