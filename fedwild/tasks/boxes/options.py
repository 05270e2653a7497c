"""Options for object detection."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class DetectionOptions(TaskOptions):
    """A box and a class for each object."""

    name = "detection"
    implementation = "fedwild.tasks.boxes.task:Detection"
    models = ("fcos", "faster_rcnn")
    is_drawn = True
    metrics_sent = (
        "counts by class and confidence of the right and wrong boxes of the {model} on {images}"
    )

    threshold: float = Field(
        default=0.5,
        gt=0,
        lt=1,
        description="The confidence from which a box is shown, and counts in precision and "
        "recall, for which it is rounded to a multiple of 0.004.",
    )

    def reader(self) -> "Reader":
        from fedwild.tasks.boxes.reader import Boxes

        return Boxes()

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING}
