"""What the options of split learning have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.channels import ACTIVATIONS, ChannelSpec
from fedwild.config.sections import PRETRAINED
from fedwild.methods import MethodOptions, Trait

if TYPE_CHECKING:
    from fedwild.config.schema import Config


class SplitLearningOptions(MethodOptions):
    """A site trains the first blocks and the server the rest, with a message for every step."""

    order = 45

    cut: int = Field(default=1, ge=1, description="How many of the backbone's blocks a site runs.")

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "each training image after the first layers, from which it can be rebuilt"
        return (ChannelSpec(ACTIVATIONS, description, "train", opt_in=True),)

    def objections(self, config: "Config") -> Iterator[str]:
        own = self.module_name()
        others = [
            n
            for n, method in config.methods.items()
            if method.needs_whole_step and method is not self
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
