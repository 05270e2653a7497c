"""Options for temperature scaling."""

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec


class TemperatureOptions(MethodOptions):
    """Softens or sharpens probabilities so that they match the accuracy on validation images."""

    task_needs = (Need.LABELS,)
    source = "Guo et al., On Calibration of Modern Neural Networks, ICML 2017"
    needs_whole_step = False
    order = 75  # Before calibration, whose thresholds apply to the scaled probabilities.
    neutral = {}

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "the final model's errors and summed losses on the validation images"
        step = "temperature.fit"
        return (ChannelSpec("temperature_losses", description, step, summed=True, counts=("*",)),)
