"""Options for BatchNorm recalibration."""

from fedwild.config.schema import MethodOptions, Trait
from fedwild.messages.channels import ChannelSpec


class BNRecalibrationOptions(MethodOptions):
    """Measures the final model's BatchNorm statistics exactly, in one exchange for each layer."""

    needs_whole_step = False
    order = 55

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the mean and spread of one layer's responses to the site's images"
        step = "bn_recalibration.measure"
        return (
            ChannelSpec(
                "layer_moments", description, step, summed=True, counts=("count", "squares")
            ),
        )
