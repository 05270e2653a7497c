"""What every simulator is given: one model, each site's images, and the same steps."""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.network import BackboneShape, Classifier

CLASSES = 10
SGD = {"lr": 0.05, "momentum": 0.9, "weight_decay": 5e-4, "foreach": True}


class Workload:
    """Read from the folder that `speed.py` wrote."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.about = folder, json.loads((folder / "workload.json").read_text())
        self.sites, self.rounds = self.about["sites"], self.about["rounds"]
        self.epochs, self.batch_size = self.about["epochs"], self.about["batch_size"]
        is_plain = self.about.get("plain")
        self._layout = torch.contiguous_format if is_plain else torch.channels_last
        self._pixels = np.load(folder / "pixels.npy", mmap_mode="r")
        self._labels, self._ends = (np.load(folder / f"{name}.npy") for name in ("labels", "ends"))

    def model(self) -> nn.Module:
        """Return FedWild's own module, in the fastest memory layout unless `plain`."""
        about = self.about
        backbone = __import__(f"models.backbones.{about['model']}", fromlist=["build"]).build
        shape = BackboneShape(about["width"], about["norm"], about["image_size"])
        model = Classifier(backbone(shape), CLASSES, about["neck"])
        return model.to(memory_format=self._layout)

    def data(self, site: int) -> tuple[Tensor, Tensor]:
        """Return a site's images and labels."""
        rows = slice(self._ends[site], self._ends[site + 1])
        images = torch.tensor(self._pixels[rows]).permute(0, 3, 1, 2) / 255
        return images.contiguous(memory_format=self._layout), torch.tensor(self._labels[rows])

    def train(self, model: nn.Module, images: Tensor, labels: Tensor) -> None:
        """Take a round's steps."""
        optimizer = torch.optim.SGD(model.train().parameters(), **SGD)
        for _ in range(self.epochs):
            for rows in torch.randperm(len(labels)).split(self.batch_size):
                optimizer.zero_grad()
                functional.cross_entropy(model(images[rows]).outputs, labels[rows]).backward()
                optimizer.step()

    def mark(self) -> None:
        """Note that a round has ended, or that the first begins."""
        with (self.folder / "marks").open("a") as file:
            file.write(f"{time.monotonic()}\n")


@cache
def workload_at(folder: str) -> Workload:
    return Workload(Path(folder))
