"""Options for putting a regression's values in standard units."""

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

STEP = "target_scale.sum"


class TargetScaleOptions(MethodOptions):
    """Measures the values' mean and spread before round 1, so that any unit trains alike."""

    task_needs = (Need.NUMBER,)
    needs_whole_step = False
    order = 7  # Before closed_form, whose head is stored in these units.

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.NOISES_STATISTICS: "no noise covers its sums"}

    def sends(self) -> tuple[ChannelSpec, ...]:
        about = "the sum of the training images' values and of their squares, if there are rounds"
        return (ChannelSpec("value_sums", about, STEP, summed=True, counts=("images", "squares")),)
