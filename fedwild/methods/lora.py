"""LoRA's options."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait
from fedwild.errors import InputError

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from models.network import Network


class LoRAOptions(MethodOptions):
    """Tunes a frozen transformer by a low-rank term in each attention layer. Only those travel."""

    source = "Hu et al., LoRA, ICLR 2022"
    order = 1

    rank: int = Field(default=4, ge=1, le=256, description="Of each term.")

    def provides(self) -> set[Trait]:
        return {Trait.TUNES_ENCODER}

    def objections(self, config: "Config") -> Iterator[str]:
        if config.model.backbone:
            yield f"lora tunes a classifier's encoder, not that of {config.model.name}. Drop it."
        elif not config.model.is_frozen:
            yield "lora tunes a frozen transformer. Use recipe=lora, or add model=pretrained."

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Add a low-rank term to each attention layer's queries, keys and values."""
        from models.encoders import FrozenBackbone
        from models.lora import LoraBackbone

        model = inner()
        frozen = model.backbone
        assert isinstance(frozen, FrozenBackbone)
        layers = {
            path: each for path, each in frozen.linear_layers().items() if path.endswith(".qkv")
        }
        if not layers:
            raise InputError(
                "lora needs a vision transformer, and model.encoder has no attention layer. Choose "
                "one such as facebook/dinov2-small, or use recipe=linear_probe."
            )
        model.backbone = LoraBackbone(frozen, layers, self.rank)
        return model
