"""LoRA's options."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.methods import MethodOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class LoRAOptions(MethodOptions):
    """Tunes a frozen transformer by a low-rank term in each attention layer. Only those travel."""

    source = "Hu et al., LoRA, ICLR 2022"
    order = 1

    rank: int = Field(default=4, ge=1, le=256, description="Of each term.")

    def provides(self) -> set[Trait]:
        return {Trait.TUNES_ENCODER}

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.model.is_frozen:
            yield "lora tunes a frozen transformer. Use recipe=lora, or add model=pretrained."
