"""What the options of the tasks with a target at every pixel have in common."""

from typing import TYPE_CHECKING, Literal

from fedwild.tasks.cards import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.readers.contract import Reader

TargetName = Literal[
    "segmentation",
    "depth",
    "normals",
    "keypoints2d",
    "edge_texture",
    "edge_occlusion",
    "reshading",
    "curvature",
    "autoencoder",
]
MADE_OF_COLOURS = frozenset({"keypoints2d", "edge_texture", "autoencoder"})


class DenseOptions(TaskOptions):
    """Learns the target that the task is named after, unless a subclass names others."""

    module = "dense"
    models = ("unet", "deeplabv3")
    is_drawn = True
    draws_masks = True
    metrics_sent = "pixel counts and summed errors of the {model} on {images}"

    def target_names(self) -> tuple[str, ...]:
        """Return what is predicted at each pixel, in the order of the model's outputs."""
        return (self.name(),)

    def reader(self) -> "Reader":
        from fedwild.data.readers.maps import Maps

        return Maps(self.target_names())

    def has_classes(self) -> bool:
        return "segmentation" in self.target_names()

    def meets(self) -> set[Need]:
        restyling = set() if MADE_OF_COLOURS & set(self.target_names()) else {Need.RESTYLING}
        return {Need.IMAGES, Need.PLAIN_LOSS} | restyling
