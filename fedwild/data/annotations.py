"""What an image is annotated with, as arrays that follow it to the model's size.

Coordinates are shares of the upright image's width and height, from its top left corner, so a
resize leaves them as they are. An array whose name ends in `classes` holds indices into a class
list, or NO_CLASS. With S for `data.image_size`, and n for a length that may differ by image:

    boxes          float32 (n, 4)     left, top, right, bottom
    box_classes    int16   (n,)
    crowds         bool    (n,)       the box marks a region that is neither trained on nor scored
    difficult      bool    (n,)       those of `crowds` that are one object each, by VOC's flag
    joints         float32 (n, 2)     x, y of the joints that are marked
    joint_classes  int16   (n,)
    extent         float32 (3,)       in the file's pixels: the example's width and height, and the
                                      person's head size, or 0 if that is unknown
    pixel_classes  int16   (S, S)
    run_classes    int16   (n,)       the same mask at the file's own size, as runs along its rows
    run_lengths    int32   (n,)
    mask_shape     int32   (2,)       its height and width
    identity       int64   (2,)       numbers for the person and for the camera (0: unknown)
    finding_classes  int16 (n,)       the findings that the image shows
    absent_classes   int16 (n,)       those that it is known not to show
    lists_all      bool    (1,)       it shows none but `finding_classes`
    value          float64 (1,)       a number for the whole image, such as an age
    depth, normals, ...  float16 (S, S, channels), NaN where unknown; see `MAP_CHANNELS`

A volume's arrays are those of `fedwild.data.volumes.scan`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Annotations = dict[str, NDArray[Any]]

NO_CLASS = -1
OF_EVERY_VOXEL = ("voxels", "mask")
"""These may take gigabytes, so they are never copied whole."""
AT_FILE_SIZE = frozenset({"run_classes", "run_lengths", "mask_shape"})
"""They repeat `pixel_classes`, and so have no part in digests or splits."""
MAP_CHANNELS = {
    "depth": 1,
    "normals": 3,
    "keypoints2d": 1,
    "edge_texture": 1,
    "edge_occlusion": 1,
    "reshading": 1,
    "curvature": 2,
}
"""Depth is positive. Normals have length 1, with x to the right, y down and z away from the
camera. The others lie in [0, 1]."""


def holds_classes(name: str) -> bool:
    """Say whether the annotation of this name indexes a class list."""
    return name.endswith("classes")


def classes_present(annotations: Annotations) -> NDArray[np.int16]:
    """Return, sorted, the classes that occur in one image's annotations."""
    shown = annotations.keys() - {"absent_classes"} - AT_FILE_SIZE
    found = [np.unique(annotations[name]) for name in shown if holds_classes(name)]
    present = np.unique(np.concatenate([np.empty(0, np.int16), *found]))
    return present[present != NO_CLASS].astype(np.int16)


def in_runs(mask: NDArray[np.int16]) -> Annotations:
    """Return a mask as `AT_FILE_SIZE`."""
    flat = mask.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    return {
        "run_classes": flat[starts],
        "run_lengths": np.diff(starts, append=flat.size).astype(np.int32),
        "mask_shape": np.array(mask.shape, np.int32),
    }


def file_mask(annotations: Annotations) -> NDArray[np.int16]:
    """Return the mask that one image's `AT_FILE_SIZE` hold."""
    flat = np.repeat(annotations["run_classes"], annotations["run_lengths"])
    return flat.reshape(annotations["mask_shape"])


def relabelled(annotations: Annotations, new_index: NDArray[np.int64]) -> Annotations:
    """Return the annotations under another class list. `new_index` may hold NO_CLASS."""
    table = np.append(new_index, NO_CLASS).astype(np.int16)  # NO_CLASS indexes the last entry.
    return {
        name: table[each] if holds_classes(name) else each for name, each in annotations.items()
    }


def stacked(examples: Sequence[Annotations]) -> Annotations:
    """Return several images' annotations as one batch, padded with NO_CLASS or with zeros."""
    batch = {}
    for name, first in examples[0].items() if examples else ():
        if name in OF_EVERY_VOXEL:
            [batch[name]] = (each[name][None] for each in examples)  # Volumes come singly.
            continue
        longest = max(len(each[name]) for each in examples)
        padding = NO_CLASS if holds_classes(name) else 0
        batch[name] = np.full((len(examples), longest, *first.shape[1:]), padding, first.dtype)
        for row, each in zip(batch[name], examples, strict=True):
            row[: len(each[name])] = each[name]
    return batch
