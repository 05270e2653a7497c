"""Options for point-cloud classification."""

from typing import TYPE_CHECKING

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class PointCloudOptions(TaskOptions):
    """One label for each point cloud or mesh. `data.image_size` squared points are taken."""

    name = "pointcloud"
    implementation = "fedwild.tasks.clouds.task:PointClouds"
    models = ("pointnet",)
    example_noun = "point cloud"

    def reader(self) -> "Reader":
        from fedwild.tasks.clouds.reader import Clouds

        return Clouds()

    def meets(self) -> set[Need]:
        return {Need.LABELS, Need.WHOLE_IMAGE, Need.PLAIN_LOSS}
