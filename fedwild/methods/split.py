"""Options for supervised split learning."""

from fedwild.channels import ChannelSpec
from fedwild.families.split import SplitLearningOptions
from fedwild.tasks.cards import Need


class SplitFedOptions(SplitLearningOptions):
    """A site runs the first layers, and the server the rest. Activations and labels leave."""

    source = "Thapa et al., SplitFed, AAAI 2022"
    task_needs = (Need.LABELS,)

    def sends(self) -> tuple[ChannelSpec, ...]:
        labels = ChannelSpec("labels", "each training image's class", "train", opt_in=True)
        return (*super().sends(), labels)
