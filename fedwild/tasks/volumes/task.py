"""Trains on patches, and scores whole scans on their own voxels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.annotations import NO_CLASS
from fedwild.data.contract import Examples
from fedwild.data.volumes.scan import Scan
from fedwild.messages.wire import Channel
from fedwild.tasks.maps.mask_scores import OUTCOMES, CaseScore, MaskScores
from fedwild.tasks.maps.masks import mask_losses
from fedwild.tasks.volumes.fitting import overview
from fedwild.tasks.volumes.options import VolumeOptions
from fedwild.tasks.volumes.patches import random_patch, typical_patch
from fedwild.tasks.volumes.sliding_windows import Segments, segment, segment_widely
from fedwild.training.task import Batch, Metrics, Task
from fedwild.trust.risk import THRESHOLDS
from models.architectures.unet3d import VolumeNetwork
from models.devices import to_device
from models.network import Forward, Network, Parts

OBJECTS_AT_FIRST = 0.05
"""The share of voxels that an untrained network gives to classes other than the background."""
PARTS = 1000


def _without_size(counts: Channel, total: Tensor) -> Channel:
    """Return each class's counts as so many `PARTS` of the power of ten nearest to its total."""
    part = 10 ** (total / PARTS).clamp_min(1).log10().round()
    return {
        name: (each / total.clamp_min(1) * PARTS).round() * part for name, each in counts.items()
    }


def scans_of(examples: Examples, rows: Iterable[int] | None = None) -> Iterator[Scan]:
    """Yield the examples' scans. Finish with each before taking the next."""
    for row in range(len(examples)) if rows is None else rows:
        yield Scan.cached(examples.annotations(np.array([row])))


@dataclass(frozen=True)
class VolumeSegmentation(Task[VolumeOptions]):
    """The loss is that of 2D segmentation: cross-entropy plus soft Dice."""

    rng: np.random.Generator | None = None
    """Only in training, where it places and augments the patches."""
    is_whole: bool = False
    """A batch holds whole scans, shrunk to the patch, and no masks."""

    @staticmethod
    def build_model(options: VolumeOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return the network, with a logit for each class."""
        return VolumeNetwork(parts.backbone, classes)

    @property
    def headline(self) -> str:
        return "dice"

    @cached_property
    def scores(self) -> MaskScores:
        return MaskScores(self.classes)

    @property
    def objects(self) -> list[int]:
        """The classes other than the background."""
        return self.scores.objects

    @cached_property
    def prior(self) -> Tensor:
        """What is added to the logits. Without it, hundreds of steps go on learning that most
        voxels are background (Lin et al., ICCV 2017)."""
        shares = torch.full((len(self.classes), 1, 1, 1), 1 - OBJECTS_AT_FIRST)
        shares[self.objects] = OBJECTS_AT_FIRST / max(1, len(self.objects))
        return shares.log()

    def at_site(self, model: Network, examples: Examples) -> Self:
        _with_channels_last(model)
        return replace(self, rng=np.random.default_rng(int(torch.randint(2**62, ()))))

    def for_guard(self) -> Self:
        return replace(self, is_whole=True)

    def collate(self, examples: Examples, indices: Tensor, device: torch.device) -> Batch:
        options, rng = self.options, self.rng
        if self.is_whole:
            scans = torch.empty(len(indices), self.input.channels, *options.patch)
            for row, scan in enumerate(scans_of(examples, indices.tolist())):
                scans[row] = overview(scan, options)
            labels = torch.zeros(len(scans), dtype=torch.long)
            return Batch(to_device(scans, device), to_device(labels, device))
        pairs = [
            random_patch(scan, options, rng) if rng else typical_patch(scan, options)
            for scan in scans_of(examples, indices.tolist())
        ]
        patches, labels = (to_device(torch.stack(e), device) for e in zip(*pairs, strict=True))
        return Batch(patches, labels.new_zeros(len(labels)), {"voxel_classes": labels})

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        logits = (forward.outputs + to_device(self.prior, forward.outputs)).flatten(3)
        truth = batch.annotations["voxel_classes"].flatten(2)
        return mask_losses(logits, truth)

    def segment(self, model: Network, scan: Scan) -> NDArray[np.uint8]:
        """Return the class of each of the scan's voxels."""
        return segment(_with_channels_last(model), scan, self.options, self.prior)

    def segment_widely(self, model: Network, scan: Scan) -> Segments:
        """Return the same with what a margin needs."""
        model = _with_channels_last(model)
        return segment_widely(model, scan, self.options, self.prior, self.objects)

    def curves(self, scan: Scan, found: Segments) -> Tensor:
        """Return one scan's `risk.CURVES`. Each class that it has counts alike."""
        steps, classes = len(THRESHOLDS) + 1, len(self.classes)
        hits, size, areas = np.zeros(classes * steps), np.zeros(steps), np.zeros(classes)
        for at, (objects, reach) in enumerate(zip(found.objects, found.reach, strict=True)):
            truth = scan.labels((slice(at, at + 1),))[0]
            is_known, is_hit = truth != NO_CLASS, truth == objects
            hits += np.bincount(truth[is_hit] * steps + reach[is_hit], minlength=len(hits))
            size += np.bincount(reach[is_known], minlength=steps)
            areas += np.bincount(truth[is_known], minlength=classes)
        rows = torch.from_numpy(np.vstack([size, hits.reshape(classes, steps)]))
        within = rows.flip(1).cumsum(dim=1).flip(1)[:, 1:]
        shown = [index for index in self.objects if areas[index]]
        held = within[1:][shown] / torch.from_numpy(areas[shown, None])
        return torch.cat([held.mean(dim=0), within[1:].sum(dim=0), within[0]])

    def score(self, scan: Scan, predicted: NDArray[np.uint8], *, distances: bool) -> CaseScore:
        """Compare a prediction with the scan's mask, where that has a class."""
        return self.scores.case(predicted, scan.labels(), scan.spacing if distances else None)

    def validate(self, model: Network, examples: Examples) -> Channel:
        # It is done in every round, so it leaves out the surfaces.
        return self.scores.state_of(
            self.score(scan, self.segment(model, scan), distances=False)
            for scan in scans_of(examples)
        )

    def empty_metric_state(self) -> Channel:
        return self.scores.state_of(())

    def sendable(self, metric_state: Channel, images: int, least: int) -> Channel:
        """Of too few scans, summed scores stay, and counts lose the size of the structures."""
        state = self.scores.without_lone_sums(metric_state, least)
        if images < least:
            voxels = {name: metric_state[name] for name in OUTCOMES}
            surface = {name: metric_state[name] for name in ("surface", "near")}
            state |= _without_size(voxels, torch.stack([*voxels.values()]).sum(dim=0))
            state |= _without_size(surface, surface["surface"])
        return state

    def metrics(self, metric_state: Channel) -> Metrics:
        return self.scores.metrics(metric_state)

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        return {self.classes[at]: self.scores.of_class(metric_state, at) for at in self.objects}


def _with_channels_last(model: Network) -> Network:
    """A CPU then trains about a third faster."""
    return model.to(memory_format=torch.channels_last_3d)
