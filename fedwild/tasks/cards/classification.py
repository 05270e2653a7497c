"""Options for image classification."""

from typing import TYPE_CHECKING

from fedwild.tasks.cards import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.readers.contract import Reader


class ClassificationOptions(TaskOptions):
    """One label for each image."""

    module = "classification"

    def reader(self) -> "Reader":
        from fedwild.data.readers.labels import LabelledImages

        return LabelledImages()

    def meets(self) -> set[Need]:
        return {Need.LABELS, Need.IMAGES, Need.RESTYLING, Need.PLAIN_LOSS}
