"""How well masks agree with the true ones, in 2D or 3D: by overlap, and by their surfaces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fedwild.data.annotations import NO_CLASS
from fedwild.data.classes import is_background
from fedwild.data.volumes.geometry import Floats
from fedwild.messages.wire import Channel, scalars
from fedwild.training.task import Metrics, mean_of, ratio, zeros

OUTCOMES = ("hits", "false", "missed")
BY_CASE = ("case_dice", "hd95", "mean_distance")
"""Their states have three rows: the cases that have a value, those in the sum, and the sum."""
FAILING_DICE = 0.5
NEAR = 2.0
"""In millimetres for a volume and in pixels for an image, like every distance here."""
MOST_POINTS = 1_000_000
"""Of a surface. Only a mask of noise has more, and is measured on a part of them."""


class Surfaces(NamedTuple):
    """The surface voxels of a class in both masks, and how far each is from the other's surface."""

    voxels: int
    near: int
    hd95: float | None
    """None if one mask lacks the class, like the next."""
    mean_distance: float | None


def overlaps(predicted: NDArray[Any], truth: NDArray[Any], classes: int) -> NDArray[np.int64]:
    """Return each class's hits, false voxels and missed ones, a row each."""
    matrix = np.zeros(classes**2, np.int64)
    planes = (each.reshape(-1, *each.shape[-2:]) for each in (predicted, truth))
    for said, true in zip(*planes, strict=True):
        pairs = true.astype(np.int32) * classes + said
        matrix += np.bincount(pairs[true != NO_CLASS], minlength=classes**2)
    square = matrix.reshape(classes, classes)
    hits = square.diagonal()
    return np.stack([hits, square.sum(axis=0) - hits, square.sum(axis=1) - hits])


def surfaces(predicted: NDArray[np.bool_], truth: NDArray[np.bool_], spacing: Floats) -> Surfaces:
    """Measure as MONAI does, but between points: its distance map of a CT takes gigabytes."""
    from scipy.spatial import KDTree

    (said, own), (true, others) = _surface(predicted, spacing), _surface(truth, spacing)
    if not (own and others):
        return Surfaces(own + others, 0, None, None)
    out, back = (
        KDTree(to, balanced_tree=False, compact_nodes=False).query(start)[0]
        for start, to in ((said, true), (true, said))
    )
    near = own * (out <= NEAR + 1e-6).mean() + others * (back <= NEAR + 1e-6).mean()
    hd95 = max(np.percentile(out, 95), np.percentile(back, 95))
    mean = (own * out.mean() + others * back.mean()) / (own + others)
    return Surfaces(own + others, round(near), float(hd95), float(mean))


def _surface(inside: NDArray[np.bool_], spacing: Floats) -> tuple[Floats, int]:
    """Return the places of the voxels that share a face with the outside, and their number."""
    from scipy.ndimage import binary_erosion, find_objects

    for box in find_objects(inside.view(np.uint8)):
        edge = np.flatnonzero(inside[box] ^ binary_erosion(inside[box]))
        places = np.unravel_index(edge[:: len(edge) // MOST_POINTS + 1], inside[box].shape)
        return (np.stack(places, axis=1) + [each.start for each in box]) * spacing, len(edge)
    return np.zeros((0, inside.ndim)), 0


class CaseScore(NamedTuple):
    """How one image or scan was segmented."""

    overlaps: NDArray[np.int64]
    surfaces: dict[int, Surfaces]
    """For each class but the background that either mask has, unless they were not measured."""
    dices: dict[int, float]
    """For the same classes."""

    @property
    def dice(self) -> float | None:
        """None if both masks are empty."""
        return mean_of(self.dices.values())

    def figures(self, index: int) -> Metrics:
        """Return a class's `BY_CASE`."""
        own = self.surfaces.get(index, Surfaces(0, 0, None, None))
        return dict(zip(BY_CASE, (self.dices.get(index), own.hd95, own.mean_distance), strict=True))

    def by_class(self, objects: Sequence[int], unit: float) -> dict[int, Sequence[float | None]]:
        """Return those, and the true and the predicted size, for each class that it has or got."""
        rows: dict[int, Sequence[float | None]] = {}
        for index in self.dices or objects:
            hits, false, missed = self.overlaps[:, index].tolist()
            rows[index] = (
                *self.figures(index).values(),
                (hits + missed) * unit,
                (hits + false) * unit,
            )
        return rows


@dataclass(frozen=True)
class MaskScores:
    """Scores masks one by one, and adds those scores up in a metric state."""

    classes: Sequence[str]

    @cached_property
    def objects(self) -> list[int]:
        """The classes other than the background."""
        return [index for index, name in enumerate(self.classes) if not is_background(name)]

    def case(self, said: NDArray[Any], truth: NDArray[Any], spacing: Floats | None) -> CaseScore:
        """Compare two masks where the true one has a class. Without a spacing, by overlap only."""
        hits, false, missed = counts = overlaps(said, truth, len(self.classes))
        sizes = 2 * hits + false + missed
        dices = {each: float(2 * hits[each] / sizes[each]) for each in self.objects if sizes[each]}
        measured = {
            each: surfaces((said == each) & (truth != NO_CLASS), truth == each, spacing)
            for each in dices
            if spacing is not None
        }
        return CaseScore(counts, measured, dices)

    def state_of(self, cases: Iterable[CaseScore]) -> Channel:
        """Return the metric state of some cases."""
        state = scalars(images=0, failed=0)
        state |= {name: zeros(len(self.classes)) for name in (*OUTCOMES, "surface", "near")}
        state |= {name: zeros(3, len(self.classes)) for name in BY_CASE}
        for case in cases:
            state["images"] += 1
            state["failed"] += case.dice is not None and case.dice < FAILING_DICE
            for name, counts in zip(OUTCOMES, case.overlaps, strict=True):
                state[name] += torch.from_numpy(counts)
            for index, own in case.surfaces.items():
                state["surface"][index] += own.voxels
                state["near"][index] += own.near
            for index in case.dices:
                for name, value in case.figures(index).items():
                    if value is not None:
                        state[name][:, index] += state[name].new_tensor([1, 1, value])
        return state

    def without_lone_sums(self, state: Channel, least: int) -> Channel:
        """Return the state without the summed scores of any class that too few cases have."""
        sums = {name: state[name].clone() for name in BY_CASE}
        for each in sums.values():
            each[1:, each[0] < least] = 0
        return state | sums

    def metrics(self, state: Channel) -> Metrics:
        """Return the means over the classes other than the background."""
        rows = [self.of_class(state, index) for index in self.objects]
        names = ("dice", "case_dice", "surface_dice", "hd95", "mean_distance")
        means = {name: mean_of(row[name] for row in rows) for name in names}
        # A mean without a class that was never found, or that a site kept back, would flatter.
        present = [row for row in rows if row["dice"] is not None]
        partial = [name for name in BY_CASE if any(row[name] is None for row in present)]
        return means | dict.fromkeys(partial) | {"failed": ratio(state["failed"], state["images"])}

    def of_class(self, state: Channel, index: int) -> dict[str, Any]:
        """Return one class's `n` and metrics."""
        hits, false, missed = (float(state[name][index]) for name in OUTCOMES)
        sums = {name: state[name][:, index].tolist() for name in BY_CASE}
        return {
            "n": round(hits + missed),
            "dice": ratio(2 * hits, 2 * hits + false + missed),
            "surface_dice": ratio(state["near"][index], state["surface"][index]),
        } | {
            name: ratio(total, summed) if summed == cases else None
            for name, (cases, summed, total) in sums.items()
        }
