"""Options for multi-label classification."""

from typing import TYPE_CHECKING

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class MultilabelOptions(TaskOptions):
    """Each finding is present, absent or unknown. What is unknown is left out of the loss."""

    name = "multilabel"
    implementation = "fedwild.tasks.findings.task:Multilabel"
    class_nouns = ("finding", "findings")
    metrics_sent = (
        "histograms of the {model}'s probabilities on the {images} with and without each finding; "
        "in wide bands where those are few"
    )

    def reader(self) -> "Reader":
        from fedwild.tasks.findings.reader import ImagesWithFindings

        return ImagesWithFindings()

    def meets(self) -> set[Need]:
        return {Need.WHOLE_IMAGE, Need.IMAGES, Need.RESTYLING, Need.PLAIN_LOSS}
