"""One of each other component. Sites learn to read a dial's needle.

fedwild run plugins=[examples/components/dials.py] recipe=fedavg data.path=dials:600 \
  task=reading model=dial_net methods=[equal_say] round.selection=largest_first round.sites=3 \
  data.near_duplicates=false
"""

import math
import random

from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import Dataset

import fedwild

FACES = {"brass": "goldenrod", "steel": "lightgrey"}


class Dials(Dataset):
    """A plain data set of (image, label, domain). It is given what follows `dials:`."""

    def __init__(self, count):
        self.count = int(count)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        reading, make = random.Random(index).random(), list(FACES)[index % len(FACES)]
        image, angle = Image.new("RGB", (96, 96), FACES[make]), math.pi * reading
        tip = 48 - 44 * math.cos(angle), 72 - 44 * math.sin(angle)
        ImageDraw.Draw(image).line([(48, 72), tip], "black", width=8)
        return image, reading, make


class DialNet(nn.Sequential):
    """A plain module from images to features."""

    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 16, 5, stride=2, padding=2),
            nn.GroupNorm(1, 16),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
        )


class Reading(fedwild.Task):
    """Regression. By default a label's text is read as one number."""

    tolerance: float = 0.1

    def loss(self, outputs, targets):
        return (outputs - targets).square()

    def scores(self, outputs, targets):
        errors = (outputs - targets).abs()
        return {"close_enough": errors <= self.tolerance, "mae": errors}


class EqualSay(fedwild.Aggregation):
    """Every site counts alike, whatever its size."""

    def weigh(self, sites):
        return [1] * len(sites)


class LargestFirst(fedwild.Selector):
    """Draws sites in proportion to their images."""

    def select(self, sites, count, random):
        return sorted(sites, key=lambda site: random.expovariate(site.count))[:count]
