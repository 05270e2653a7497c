"""Options for point-cloud classification."""

from typing import TYPE_CHECKING

from fedwild.tasks.cards import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.readers.contract import Reader


class PointCloudOptions(TaskOptions):
    """One label for each point cloud or mesh. `data.image_size` squared points are taken."""

    module = "pointcloud"
    models = ("pointnet",)
    example_noun = "point cloud"

    def reader(self) -> "Reader":
        from fedwild.data.readers.clouds import Clouds

        return Clouds()

    def meets(self) -> set[Need]:
        return {Need.LABELS, Need.PLAIN_LOSS}
