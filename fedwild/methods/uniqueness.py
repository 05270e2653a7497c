"""Options for weighting by uniqueness."""

from pydantic import Field

from fedwild.config.schema import Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import SketchOptions, WeighingOptions


class UniquenessOptions(WeighingOptions, SketchOptions):
    """Gives more weight to sites whose latents are least like the other sites'.

    A site with u times the mean MMD to the others has its weight by size multiplied by
    1 + min(u, `cap`). A site with corrupted images looks unique too.
    """

    cap: float = Field(default=3.0, ge=0, description="The most that uniqueness adds to 1.")

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.SHARES_LATENTS}

    def sends(self) -> tuple[ChannelSpec, ...]:
        sketch = "a sketch of how the site's images look to the shared model"
        distance = "how unlike the other sites' images the site's own are"
        return (
            ChannelSpec("uniqueness_sketch", sketch, "train", summed=True, counts=("counts",)),
            ChannelSpec("uniqueness", distance, "train", optional=True, counts=("*",)),
        )
