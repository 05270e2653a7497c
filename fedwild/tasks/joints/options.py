"""Options for pose estimation."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class PoseOptions(TaskOptions):
    """The joints of one person in each image or crop."""

    name = "pose"
    implementation = "fedwild.tasks.joints.task:Pose"
    models = ("heatmap_resnet",)
    is_drawn = True
    class_nouns = ("joint", "joints")
    metrics_sent = "how many joints of each kind the {model} placed rightly on {images}"

    tolerance: float = Field(
        default=0.2,
        gt=0,
        description="PCK counts a joint within this share of the longer side of the box around "
        "the marked joints.",
    )

    def reader(self) -> "Reader":
        from fedwild.tasks.joints.reader import Joints

        return Joints()

    def takes_encoder(self) -> bool:
        return True

    def meets(self) -> set[Need]:
        return {Need.IMAGES, Need.RESTYLING, Need.PLAIN_LOSS, Need.PLACES}
