"""A volume as the cache holds it: upright and straight, at its own spacing, whatever the plan.

Its arrays are annotations, which are flat because they differ in shape from scan to scan.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.data.volumes.geometry import Floats, Volume, upright, upright_spacing
from fedwild.errors import InputError

UNLABELLED = 255
"""In a mask: the voxel is neither trained on nor scored."""
SPOTS_PER_CLASS = 256
AIR = (-3100, -900)
"""Where the lowest value of a CT lies, with its padding."""


@dataclass(frozen=True, eq=False)
class Scan:
    """Axes run to the patient's right, front and head."""

    voxels: NDArray[np.float16]
    """Shaped (modalities, x, y, z), in deviations from each one's mean."""
    spacing: Floats
    moments: Floats
    """Each modality's mean and deviation, without the zeros around a cropped scan."""
    is_ct: NDArray[np.bool_]
    mask: NDArray[np.uint8] | None = None
    """Indices into `mask_classes`, or UNLABELLED."""
    mask_classes: NDArray[np.int16] | None = None
    """The class of each index, or NO_CLASS if the mask or the run lacks it."""
    spots: NDArray[np.int32] | None = None
    """Some voxels of each class but the background, as rows of x, y and z."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Its voxels along each axis."""
        return self.voxels.shape[1:]

    @classmethod
    def of(cls, volume: Volume, named_ct: list[bool | None] | None = None) -> Self:
        """Return the volume on its straight grid. `named_ct` is what its data set says of it."""
        grid, count = volume.grid.straight, len(volume.channels)
        voxels = np.empty((count, *upright(np.broadcast_to(0, grid.shape), grid).shape), np.float16)
        moments, is_ct = np.zeros((count, 2)), np.zeros(count, bool)
        for index, stored in enumerate(volume.channels):
            values = upright(volume.grid.resampled(stored, grid, are_labels=False), grid)
            moments[index] = mean, deviation = _moments(stored)
            for start in range(0, values.shape[2], 16):  # A little at a time, for memory's sake.
                part = (values[..., start : start + 16].astype(np.float32) - mean) / deviation
                voxels[index, ..., start : start + 16] = part.clip(-6e4, 6e4)
            said = named_ct[index] if named_ct and named_ct[index] is not None else volume.is_ct
            is_ct[index] = _looks_like_ct(stored) if said is None else said
        return cls(voxels, upright_spacing(grid), moments, is_ct)

    def with_mask(self, mask: NDArray[np.uint8], classes: int) -> Self:
        """Return the scan with an upright mask, whose index 0 is the background."""
        mask, rng = np.ascontiguousarray(mask), np.random.default_rng(0)
        present = np.flatnonzero(counts_in(mask)[:classes])
        table = np.full(classes, NO_CLASS, np.int16)
        table[present] = present
        spots = [
            rng.choice(np.flatnonzero(mask == index), SPOTS_PER_CLASS)
            for index in present[present > 0]
        ]
        flat = np.concatenate([np.empty(0, np.int64), *spots])
        places = np.stack(np.unravel_index(flat, mask.shape), axis=1).astype(np.int32)
        return type(self)(self.voxels, self.spacing, self.moments, self.is_ct, mask, table, places)

    def labels(self, region: tuple[slice, ...] = ()) -> NDArray[np.int16]:
        """Return the class of each voxel in a region, or NO_CLASS."""
        if self.mask is None or self.mask_classes is None:
            raise InputError(
                "These volumes have no masks, and this needs some. Give a folder that holds both "
                "imagesTr/ and labelsTr/."
            )
        table = np.full(UNLABELLED + 1, NO_CLASS, np.int16)
        table[: len(self.mask_classes)] = self.mask_classes
        return table[self.mask[region]]

    def annotations(self) -> Annotations:
        """Return the arrays from which `cached` makes it again."""
        arrays = {name: each for name, each in vars(self).items() if each is not None}
        flat = {name: each.reshape(-1) for name, each in arrays.items()}
        return flat | {"voxels_shape": np.array(self.voxels.shape, np.int64)}

    @classmethod
    def cached(cls, arrays: Annotations) -> Self:
        """Return the scan in one example's annotations. No voxel is read until it is used."""
        shape = tuple(arrays["voxels_shape"].reshape(-1).tolist())
        forms = {"voxels": shape, "moments": (-1, 2), "mask": shape[1:], "spots": (-1, 3)}
        names = arrays.keys() & cls.__dataclass_fields__.keys()
        if "mask" in names and not arrays["mask"].size:  # Only others in its cache have one.
            names -= {"mask", "mask_classes", "spots"}
        return cls(**{name: arrays[name].reshape(forms.get(name, -1)) for name in names})


def counts_in(mask: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return how many voxels have each of the 256 values."""
    planes = (np.bincount(plane.ravel(), minlength=256) for plane in mask)
    return sum(planes, np.zeros(256, np.int64))


def _moments(values: NDArray[Any]) -> tuple[float, float]:
    planes = (plane[plane != 0].astype(np.float64) for plane in values.T)
    count, total, squares = np.sum([(len(e), e.sum(), np.square(e).sum()) for e in planes], axis=0)
    mean = total / max(count, 1)
    return float(mean), float(np.sqrt(max(squares / max(count, 1) - mean**2, 0))) or 1.0


def _looks_like_ct(values: NDArray[Any]) -> bool:
    """Air and soft tissue, each at its Hounsfield value, fill much of nearly every CT."""
    sample = values[::4, ::4, ::2]
    has_air, has_tissue = (sample < AIR[1]).mean() > 0.01, (abs(sample) < 200).mean() > 0.01
    return bool(has_air and has_tissue and sample.min() >= AIR[0])
