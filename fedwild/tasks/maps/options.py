"""Options for the tasks with a target at every pixel."""

from typing import TYPE_CHECKING, Annotated, Literal, get_args

from pydantic import Field, field_validator

from fedwild.config.schema import Need, TaskOptions
from fedwild.messages.channels import MASK_FINGERPRINT

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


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

    implementation = "fedwild.tasks.maps.task:Dense"
    models = ("unet", "deeplabv3")
    is_drawn = True
    draws_masks = True
    metrics_sent = "pixel counts and summed errors of the {model} on {images}"

    def target_names(self) -> tuple[str, ...]:
        return (self.name,)

    def reader(self) -> "Reader":
        from fedwild.tasks.maps.reader import Maps

        return Maps(self.target_names())

    def takes_encoder(self) -> bool:
        # What is made of the image's own colours needs every pixel, and no knowledge of things.
        return not MADE_OF_COLOURS & set(self.target_names())

    def has_classes(self) -> bool:
        return "segmentation" in self.target_names()

    def meets(self) -> set[Need]:
        restyling = set() if MADE_OF_COLOURS & set(self.target_names()) else {Need.RESTYLING}
        return {Need.IMAGES, Need.PLAIN_LOSS, Need.PLACES} | restyling


class SegmentationOptions(DenseOptions):
    """A class for each pixel."""

    name = "segmentation"
    fingerprint = MASK_FINGERPRINT

    labels: tuple[Annotated[str, Field(pattern=r"^([0-9]{1,5}|#[0-9a-f]{6}):.+$")], ...] = Field(
        default=(),
        description="Each class's value or colour in the `own_masks` of `predict`, as in "
        "`['0:background','255:lesion']` or `['#804080:road','#808080:sky']`.",
    )

    def meets(self) -> set[Need]:
        return super().meets() | {Need.OBJECTS}

    def classes_by_value(self) -> dict[str, str]:
        return dict(each.split(":", 1) for each in self.labels)


class DepthOptions(DenseOptions):
    """Each pixel's distance from the camera."""

    name = "depth"


class NormalsOptions(DenseOptions):
    """The direction that each pixel's surface faces."""

    name = "normals"


class Keypoints2DOptions(DenseOptions):
    """How much each pixel is a corner or a blob."""

    name = "keypoints2d"


class EdgeTextureOptions(DenseOptions):
    """The strength of the image's edges."""

    name = "edge_texture"


class EdgeOcclusionOptions(DenseOptions):
    """Where one surface hides another."""

    name = "edge_occlusion"


class ReshadingOptions(DenseOptions):
    """The scene without its colours, lit from the camera."""

    name = "reshading"


class CurvatureOptions(DenseOptions):
    """How each pixel's surface bends."""

    name = "curvature"


class AutoencoderOptions(DenseOptions):
    """The image itself, through the model."""

    name = "autoencoder"


class MultitaskOptions(DenseOptions):
    """Several targets at each pixel, from a shared encoder and a decoder each."""

    name = "multitask"

    targets: tuple[TargetName, ...] = Field(
        default=get_args(TargetName), description="Two targets or more."
    )

    @field_validator("targets")
    @classmethod
    def _several(cls, targets: tuple[TargetName, ...]) -> tuple[TargetName, ...]:
        if len(distinct := tuple(dict.fromkeys(targets))) < 2:
            raise ValueError("Give two targets or more. For one alone, set task to its name")
        return distinct

    def target_names(self) -> tuple[str, ...]:
        return self.targets

    def meets(self) -> set[Need]:
        return super().meets() | {Need.TARGETS}
