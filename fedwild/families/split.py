"""What the cards of split learning have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.channels import ACTIVATIONS, ChannelSpec
from fedwild.config.sections import PRETRAINED
from fedwild.methods import MethodCard, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class SplitCard(MethodCard):
    """A site trains the first blocks and the server the rest, with a message for every step."""

    order = 45

    cut: int = Field(default=1, ge=1, description="How many of the backbone's blocks a site runs.")

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "each training image after the first layers, from which it can be rebuilt"
        return (ChannelSpec(ACTIVATIONS, description, "train", opt_in=True),)

    def objections(self, config: "Config") -> Iterator[str]:
        own = self.halves()
        others = [
            n for n, card in config.methods.items() if card.needs_whole_step and card is not self
        ]
        if others:
            yield (
                f"Under {own} no one takes a whole training step, which {' and '.join(others)} "
                f"would need. Use recipe={own}, or add without=[{','.join(others)}]."
            )
        if config.model.backbone_name == PRETRAINED:
            yield f"{own} cannot cut a pretrained encoder. Choose a model such as resnet18."
        for name in config.providers(Trait.TRAINS_ON_WINDOWS):
            yield f"{own} trains on whole images. Set {name}.crop=null."
