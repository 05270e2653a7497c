"""Options for object detection."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, TaskOptions
from fedwild.messages.channels import OBJECT_FINGERPRINT

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class DetectionOptions(TaskOptions):
    """A box and a class for each object."""

    name = "detection"
    implementation = "fedwild.tasks.boxes.task:Detection"
    models = ("fcos", "faster_rcnn")
    is_drawn = True
    fingerprint = OBJECT_FINGERPRINT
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

    def takes_encoder(self) -> bool:
        return True

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING, Need.PLACES, Need.OBJECTS}
