"""The Mahalanobis detector's options."""

from fedwild.config.schema import MethodOptions, Trait
from fedwild.messages.channels import ChannelSpec


class MahalanobisOptions(MethodOptions):
    """Flags inputs to which the model, at any depth, responds as to no class."""

    source = "Lee et al., A Simple Unified Framework for Detecting OOD Samples, NeurIPS 2018"
    needs_whole_step = False
    order = 70
    neutral = {}

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = (
            "each class's number of images, and sums and summed products of the final model's "
            "responses to them; rare classes are summed together"
        )
        return (
            ChannelSpec(
                "class_moments", description, "mahalanobis.fit", summed=True, counts=("counts",)
            ),
        )
