"""Options for the segmentation of volumes, and those that their classification shares."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from fedwild.config.schema import Config, Need, TaskOptions, Trait
from fedwild.data.options import DataOptions, InputSpec
from fedwild.data.volumes.statistics import Window
from fedwild.messages.channels import VOLUME_FINGERPRINT

if TYPE_CHECKING:
    from fedwild.data.reader import Reader

MOST_MODALITIES = 16
MOST_PATCH_VOXELS = 256**3
VOLUME_TASKS = SEGMENTATION_3D, CLASSIFICATION_3D = "segmentation3d", "classification3d"

Side = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]
Millimetres = Annotated[float, Field(ge=1e-4, le=1000)]


class ScanOptions(TaskOptions):
    """How scans reach a network. A plan sets these keys from the sites' scans."""

    example_noun = "volume"
    fingerprint = VOLUME_FINGERPRINT
    methods: ClassVar[tuple[str, ...]] = (
        *("group_dro", "secure_sum", "fedprox", "fedavgm", "fedadam", "fedyogi"),
        *("median", "trimmed_mean", "quantise", "pooled"),
        *("mahalanobis", "calibration", "drift"),
    )
    """Those that it takes, none of which needs to know what a volume is."""

    spacing: tuple[Millimetres, Millimetres, Millimetres] = Field(
        default=(1, 1, 1),
        description="The millimetres between the network's voxels: left to right, back to front, "
        "and foot to head.",
    )
    patch: tuple[Side, Side, Side] = Field(
        default=(32, 32, 32), description="The voxels that the network sees at once, by axis."
    )
    windows: tuple[Window | None, ...] = Field(
        default=(None,),
        min_length=1,
        max_length=MOST_MODALITIES,
        description="For each modality, `{low:L,high:H,mean:M,deviation:D}` in Hounsfield units, "
        "or null to standardise each scan by itself.",
    )

    @model_validator(mode="after")
    def _check_patch(self) -> Self:
        if math.prod(self.patch) > MOST_PATCH_VOXELS:
            raise ValueError(f"patch may have up to {MOST_PATCH_VOXELS:,} voxels. Shrink it")
        return self

    def input_spec(self, data: DataOptions) -> InputSpec:
        return InputSpec(self.patch, len(self.windows), "float32", spacing=self.spacing)

    def objections(self, config: Config) -> Iterator[str]:
        if config.providers(Trait.TRAINS_PRIVATELY):
            yield (
                "Volumes cannot be trained with differential privacy yet. recipe=secure hides each "
                "site's update from the server."
            )
        for name, method in config.methods.items():
            if name not in self.methods and method.needs() <= self.meets():
                yield (
                    f"{name} does not suit task={self.name}: {Need.IMAGES.value}, and not yet on "
                    f"volumes. Add without=[{name}]."
                )
        if config.model.norm != "group" or config.model.level != 1:
            yield "The network of volumes has model.norm=group and model.level=1. Unset those keys."
        usual = DataOptions()
        for key in ("bands", "intensity_range", "dtype", "intensity", "ood"):
            if getattr(config.data, key) != getattr(usual, key):
                yield f"data.{key} is for 2D images, and does nothing to volumes. Unset it."


class VolumeOptions(ScanOptions):
    """A class for each voxel of a volume. A plan sets these keys from the sites' scans."""

    name = SEGMENTATION_3D
    implementation = "fedwild.tasks.volumes.task:VolumeSegmentation"
    models = ("unet3d",)
    methods = (*ScanOptions.methods, "refits")
    metrics_sent = (
        "how many voxels, surface voxels and whole volumes the {model} got right among the "
        "{images}; and summed scores by volume, if there are at least min_images"
    )

    labels: tuple[Annotated[str, Field(pattern=r"^[1-9][0-9]{0,4}:.+$")], ...] = Field(
        default=(),
        description="Each class's value in predicted masks, as in `['1:liver','2:tumour']`. "
        "The background is 0, and other classes take the free values.",
    )

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        values = [int(each.partition(":")[0]) for each in self.labels]
        if len(set(values)) < len(values) or max(values, default=0) >= 2**16:
            raise ValueError("labels must give each class its own value, up to 65535")
        return self

    def reader(self) -> "Reader":
        from fedwild.tasks.volumes.reader import Volumes

        return Volumes()

    def meets(self) -> set[Need]:
        return {Need.PLAIN_LOSS}

    def classes_by_value(self) -> dict[str, str]:
        return dict(each.split(":", 1) for each in self.labels)

    def scores_cases(self) -> bool:
        return True
