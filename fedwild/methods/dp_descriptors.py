"""Options for differentially private domain descriptors."""

import re
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.privacy.accounting import Mechanism, calibrate_noise

if TYPE_CHECKING:
    from fedwild.config.schema import Config

STEP = "dp_descriptors.describe"


class DPDescriptorsOptions(MethodOptions):
    """Each site releases noised label shares and image moments, which find and measure shift."""

    task_needs = (Need.IMAGES,)
    source = "The Gaussian mechanism, accounted by Opacus"
    neutral = {}
    needs_whole_step = False
    order = 5

    epsilon: float = Field(default=1.0, gt=0, description="What the one release costs.")
    encoder: str | None = Field(
        default=None,
        description="A public model to take features from, as `timm/NAME`. Unset: pixels.",
    )
    min_shift: float = Field(
        default=0.15,
        ge=0,
        description="Sites whose mean features differ by less, beyond noise, share a domain.",
    )

    @field_validator("encoder")
    @classmethod
    def _is_public(cls, encoder: str | None) -> str | None:
        """Sites load it by this name, so it must be no path and no one else's repository."""
        if encoder is not None and not re.fullmatch(r"timm/\w+(\.\w+)?", encoder, re.ASCII):
            raise ValueError("Give a timm model, such as timm/resnet18.a1_in1k")
        return encoder

    def mechanism(self, config: "Config") -> Mechanism:
        """Return the release's noise, relative to one image's part in it."""
        once = calibrate_noise(self.epsilon, config.privacy.delta)
        return Mechanism(once * config.data.images_changed_by_one)

    def provides(self) -> set[Trait]:
        return {Trait.FINDS_DOMAINS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "noised class counts and noised averages of how the images look"
        return (ChannelSpec("descriptor", description, STEP),)

    def privatises(self, config: "Config") -> tuple[str, ...]:
        return ("descriptor",)

    def planned_releases(self, config: "Config") -> list[Mechanism]:
        return [self.mechanism(config).changing(config.data.images_changed_by_one)]
