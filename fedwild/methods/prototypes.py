"""Options for prototypical classification."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ANY_STEP, ChannelSpec

if TYPE_CHECKING:
    from models.network import Network


STEP = "prototypes.measure"


class PrototypesOptions(MethodOptions):
    """Classifies by the distance to each class's mean latent, over all sites.

    In training the means come from the sites' models of the round before. At the end they are
    measured on the finished model. A site sends no mean of fewer than `min_images` images, and a
    class that is so rare at every site has its centre learnt by descent.
    """

    task_needs = (Need.LABELS,)
    source = "Snell et al., Prototypical Networks, NeurIPS 2017"
    order = 57

    def provides(self) -> set[Trait]:
        return {
            Trait.SHARES_LATENTS,
            Trait.REPLACES_HEAD,
            Trait.RUNS_FULL_MODEL,
            Trait.COUPLES_EXAMPLES,
        }

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "each class's count, and the sum of its images' latents"
        return (ChannelSpec("class_sums", description, ANY_STEP, summed=True, counts=("counts",)),)

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Put class centres in place of the linear head."""
        from models.heads import PrototypeHead

        model = inner()
        model.head = PrototypeHead(model.latent_size, model.classes)
        return model
