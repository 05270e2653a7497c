"""Options for supervised split learning."""

from fedwild.config.schema import Need
from fedwild.messages.channels import ChannelSpec
from fedwild.methods import SplitLearningOptions


class SplitFedOptions(SplitLearningOptions):
    """A site runs the first layers, and the server the rest. Activations and labels leave."""

    source = "Thapa et al., SplitFed, AAAI 2022"
    task_needs = (Need.LABELS,)

    def sends(self) -> tuple[ChannelSpec, ...]:
        labels = ChannelSpec("labels", "each training image's class", "train", opt_in=True)
        return (*super().sends(), labels)
