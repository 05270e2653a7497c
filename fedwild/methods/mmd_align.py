"""Options for alignment by federated MMD."""

from pydantic import Field

from fedwild.config.schema import Trait
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import SketchOptions


class MMDAlignOptions(SketchOptions):
    """Pulls each batch's latents towards the distribution of the other sites' latents.

    The penalty is an unbiased estimate of the squared maximum mean discrepancy. The other sites'
    sketch is one round old.
    """

    source = "Gretton et al., A Kernel Two-Sample Test, JMLR 2012; with random Fourier features"
    neutral = {"weight": 0}

    weight: float = Field(default=1.0, ge=0, description="The penalty's weight.")
    per_class: bool = Field(
        default=False, description="Align each class apart, as sites with unlike labels need."
    )

    def groups(self, classes: int) -> int:
        """Return how many sketches a site makes."""
        return classes if self.per_class else 1

    def provides(self) -> set[Trait]:
        return {Trait.SHARES_LATENTS, Trait.COUPLES_EXAMPLES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "a sketch of how the site's images look to the shared model"
        return (
            ChannelSpec("latent_sketch", description, "train", summed=True, counts=("counts",)),
        )
