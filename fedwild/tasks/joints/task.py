"""The joints of one person in each image or crop, from a heatmap each.

`pck` counts a joint that lies within `pose.tolerance` of the longer side of the box around the
marked joints, which is looser than PCK by the torso. Under DP, a record is one person's crop, so a
photo of several people is several records.
"""

import re
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedwild.data.annotations import NO_CLASS
from fedwild.discovery import load_part
from fedwild.messages.wire import Channel, scalars
from fedwild.tasks.joints.options import PoseOptions
from fedwild.tasks.maps.targets import mean_where
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Metrics, Predictions, Task, ratio, zeros
from models.devices import to_device
from models.network import Forward, Network, Parts

SPREAD = 1 / 32
"""The standard deviation of a joint's heatmap, as a share of the side."""
PEAK_RADIUS = 3 * SPREAD
HEAD_SHARE = 0.5
OTHER_SIDE = {"left": "right", "right": "left"}


class Pose(Task[PoseOptions]):
    """Each heatmap is a distribution over places, which learns from fewer images than MSE does."""

    @staticmethod
    def build_model(options: PoseOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return the named architecture, with a heatmap for each joint."""
        architecture = load_part("models.architectures", name, "model")
        model: Network = architecture.build(parts, {"joints": classes})
        return model

    @property
    def headline(self) -> str:
        return "pck"

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        joints = warp.points(batch.annotations["joints"])
        classes = batch.annotations["joint_classes"]
        swapped = to_device(self._mirror_images, classes)[classes.long()]
        classes = torch.where(warp.mirrors[:, None], swapped, classes)
        classes = classes.masked_fill(((joints < 0) | (joints > 1)).any(dim=-1), NO_CLASS)
        annotations = batch.annotations | {"joints": joints, "joint_classes": classes}
        return super().moved(batch, warp)._replace(annotations=annotations)

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        joints, is_marked = self._truth(batch)
        distances = _squared_distances(joints, _places(forward.outputs))
        wanted = (-distances / (2 * SPREAD**2)).log_softmax(dim=-1)
        said = forward.outputs.flatten(2).contiguous().log_softmax(dim=-1)
        return mean_where((wanted.exp() * (wanted - said)).sum(dim=-1), is_marked)

    def predict(self, model: Network, forward: Forward) -> Predictions:
        shares, places = forward.outputs.flatten(2).softmax(dim=-1), _places(forward.outputs)
        radius = max(PEAK_RADIUS, 1.5 / forward.outputs.shape[-1])
        near_peak = shares * (_squared_distances(places[shares.argmax(dim=-1)], places) < radius**2)
        scores = near_peak.sum(dim=-1)
        return {
            "joints": near_peak @ places / scores[..., None],
            "joint_classes": torch.arange(len(self.classes)).expand_as(scores),
            "joint_scores": scores,
        }

    def empty_metric_state(self) -> Channel:
        by_joint = {name: zeros(len(self.classes)) for name in ("marked", "right")}
        return scalars(images=0, with_head=0, right_by_head=0) | by_joint

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        joints, is_marked = self._truth(batch)
        sides, heads = batch.annotations["extent"][:, None].split([2, 1], dim=-1)
        errors = ((predictions["joints"] - joints) * sides).norm(dim=-1)
        pixels, is_hidden = joints * sides, ~is_marked[..., None]
        highest = pixels.masked_fill(is_hidden, 0).amax(1)
        sizes = (highest - pixels.masked_fill(is_hidden, 1e9).amin(1)).amax(dim=-1, keepdim=True)
        # A lone joint spans no box to measure its error by.
        is_scored, with_head = is_marked & (sizes > 0), is_marked & (heads[..., 0] > 0)
        return {
            "marked": is_scored.sum(dim=0),
            "right": (is_scored & (errors <= self.options.tolerance * sizes)).sum(dim=0),
            **scalars(
                images=len(joints),
                with_head=int(with_head.sum()),
                right_by_head=int((with_head & (errors <= HEAD_SHARE * heads[..., 0])).sum()),
            ),
        }

    def metrics(self, metric_state: Channel) -> Metrics:
        return {
            "pck": ratio(metric_state["right"].sum(), metric_state["marked"].sum()),
            "pckh": ratio(metric_state["right_by_head"], metric_state["with_head"]),
        }

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        counts = (metric_state[name].tolist() for name in ("right", "marked"))
        rows = zip(self.classes, *counts, strict=True)
        return {
            name: {"n": round(marked), "pck": ratio(right, marked)} for name, right, marked in rows
        }

    @cached_property
    def _mirror_images(self) -> Tensor:
        """What each joint is in a mirror, and then NO_CLASS, which indexes that last entry."""
        index_of = {name.casefold(): index for index, name in enumerate(self.classes)}
        others = (re.sub("left|right", lambda side: OTHER_SIDE[side[0]], name) for name in index_of)
        return torch.tensor([*(index_of.get(name, NO_CLASS) for name in others), NO_CLASS])

    def _truth(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the place of each class's joint, and whether it is marked."""
        joints, classes = batch.annotations["joints"], batch.annotations["joint_classes"]
        is_class = to_device(torch.arange(len(self.classes)), classes)[:, None] == classes[:, None]
        return is_class.to(joints) @ joints, is_class.any(dim=-1)


def _places(heatmaps: Tensor) -> Tensor:
    """Return the x and y of each cell's centre, row by row."""
    centres = (to_device(torch.arange(side := heatmaps.shape[-1]), heatmaps) + 0.5) / side
    return torch.cartesian_prod(centres, centres).flip(-1)


def _squared_distances(joints: Tensor, places: Tensor) -> Tensor:
    across, down = (joints[..., axis, None] - places[:, axis] for axis in (0, 1))
    return across.square() + down.square()
