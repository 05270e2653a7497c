"""What can be predicted at every pixel. A target has a loss and metrics, but no model."""

from collections.abc import Sequence

from fedwild.data.annotations import MAP_CHANNELS
from fedwild.tasks.targets.contract import Target
from fedwild.tasks.targets.depth import Depth
from fedwild.tasks.targets.intensities import Intensities, Reconstruction
from fedwild.tasks.targets.normals import Normals
from fedwild.tasks.targets.segmentation import Segmentation

_WITH_OWN_LOSS: dict[str, type[Target]] = {
    "segmentation": Segmentation,
    "depth": Depth,
    "normals": Normals,
    "autoencoder": Reconstruction,
}


def channels_of(name: str, classes: int) -> int:
    """Return how many channels a model gives for a target."""
    return {"segmentation": classes, "autoencoder": 3, **MAP_CHANNELS}[name]


def target_named(name: str, classes: Sequence[str]) -> Target:
    """Return the target of that name."""
    return _WITH_OWN_LOSS.get(name, Intensities)(name, classes, channels_of(name, len(classes)))
