"""Leeds Sports Pose: joints.mat has a person for each of images/im0001.jpg and so on."""

import re

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotated.label_files import read_mat
from fedwild.data.annotated.label_formats import (
    DomainFolder,
    Format,
    below_split,
    folder_of,
    name_of,
)
from fedwild.data.annotated.layout import Paths
from fedwild.data.contract import Split
from fedwild.data.files import Unreadable
from fedwild.tasks.joints.people import Person, Sighting, add_people, joint_at_pixel

NAMES = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
    *("neck", "head_top"),
)
_ORIGINAL = (3, len(NAMES))
_EXTENDED = (len(NAMES), 3)


def _label_files(paths: Paths) -> Paths:
    return [path for path in paths if below_split(path) == "joints.mat"]


def _fill(folder: DomainFolder, labels: Paths) -> None:
    sightings = []
    for source in labels:
        with folder.relying_on(source):
            sightings += _read(folder, source)
    add_people(folder, NAMES, sightings)


def _read(folder: DomainFolder, source: str) -> list[Sighting]:
    array = np.atleast_3d(read_mat(folder.files, source, "joints"))
    if array.dtype.kind not in "fiu" or array.shape[:-1] not in (_ORIGINAL, _EXTENDED):
        raise Unreadable(f"'joints' must be 3 x 14 x N or 14 x 3 x N numbers, not {array.shape}")
    people = _marked_joints(array.astype(float))
    images = _numbered_images(folder, source, len(people))
    if missing := len(people) - len(images):
        folder.fault(source, f"{missing:,} of its people have no image; dropped")
    is_whole_original = array.shape == (*_ORIGINAL, 2000)
    sightings: list[Sighting] = []
    for index, path in images.items():
        half: Split = "train" if index < 1000 else "test"  # The authors' own division.
        joints = tuple(
            joint_at_pixel(name, x, y, first_pixel=1)
            for name, (x, y, marked) in zip(NAMES, people[index].tolist(), strict=True)
            if marked
        )
        split = folder.split_of(source) or (half if is_whole_original else None)
        sightings.append((path, split, Person(joints)))
    return sightings


def _marked_joints(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (people, joints, 3): x, y, and whether that position means anything."""
    if array.shape[:2] == _EXTENDED:
        return array.transpose(2, 0, 1)  # 1 is visible. The others have no position.
    people = array.transpose(2, 1, 0)
    # In the original, 1 is occluded, and such a joint is placed all the same. Most joints are
    # visible, so a file of mostly ones is Extended's, transposed.
    if people[..., 2].sum() <= people[..., 2].size / 2:
        people[..., 2] = people[..., :2].any(axis=-1)
    return people


def _numbered_images(folder: DomainFolder, source: str, count: int) -> dict[int, str]:
    """Go by the number in each name, so that a missing image does not shift the others."""
    home = source.removesuffix(name_of(source))
    images = [p for p in folder.images if folder_of(p).lower() == f"{home}images".lower()]
    by_number: dict[int, str] = {}
    for path in images or [p for p in folder.images if folder_of(p) == folder_of(source)]:
        digits = re.findall(r"[0-9]+", name_of(path).rpartition(".")[0])
        if digits and (other := by_number.setdefault(int(digits[-1]), path)) != path:
            raise Unreadable(f"it goes by the images' numbers, and {other} has that of {path}")
    low, high = min(by_number, default=1), max(by_number, default=1)
    first = low if len(by_number) == count == high - low + 1 else 1
    if low < first or high >= first + count:
        raise Unreadable(f"it has {count:,} people, but the images are numbered {low} to {high}")
    return {number - first: path for number, path in by_number.items()}


LSP = Format("LSP", _label_files, "", _fill)
