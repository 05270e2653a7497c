"""One label for each volume."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from fedwild.data.contract import Examples
from fedwild.tasks.classes.task import Classification
from fedwild.tasks.volumes.fitting import augmented, fitted
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.volumes.task import scans_of
from fedwild.training.task import Batch
from models.devices import to_device
from models.network import Network


@dataclass(frozen=True)
class VolumeClassification(Classification):
    """Classification, in which a batch holds whole scans at the run's spacing."""

    rng: np.random.Generator | None = None
    """Only in training, where it augments the scans."""

    def at_site(self, model: Network, examples: Examples) -> Self:
        model.to(memory_format=torch.channels_last_3d)  # A CPU then trains faster.
        return replace(self, rng=np.random.default_rng(int(torch.randint(2**62, ()))))

    def collate(self, examples: Examples, indices: Tensor, device: torch.device) -> Batch:
        options = cast(ScanOptions, self.options)
        patches = torch.empty(len(indices), self.input.channels, *options.patch)
        for row, scan in enumerate(scans_of(examples, indices.tolist())):
            patch = fitted(scan, options)
            patches[row] = augmented(patch, options, self.rng) if self.rng else patch
        labels = torch.from_numpy(examples.labels[indices.numpy()])
        return Batch(to_device(patches, device), to_device(labels, device))
