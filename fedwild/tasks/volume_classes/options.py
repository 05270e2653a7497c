"""Options for the classification of volumes."""

from typing import TYPE_CHECKING

from fedwild.config.schema import Need
from fedwild.tasks.volumes.options import CLASSIFICATION_3D, ScanOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class VolumeClassOptions(ScanOptions):
    """One label for each volume. The patch holds a whole scan; a larger one is shrunk to fit."""

    name = CLASSIFICATION_3D
    implementation = "fedwild.tasks.volume_classes.task:VolumeClassification"
    models = ("unet3d_encoder",)
    methods = (*ScanOptions.methods, "temperature")

    def reader(self) -> "Reader":
        from fedwild.tasks.volume_classes.reader import LabelledVolumes

        return LabelledVolumes()

    def meets(self) -> set[Need]:
        return {Need.LABELS, Need.WHOLE_IMAGE, Need.PLAIN_LOSS}
