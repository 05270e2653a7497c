"""Makes a run's model, at full size or at whatever size its weights have."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch

from fedwild.config.schema import Config
from fedwild.config.sections import ModelOptions
from fedwild.payload import Channel
from fedwild.seeding import seeded_initialisation
from fedwild.tasks import load_task
from models.network import Network
from models.pruning.plan import ChannelPlan, plan_channels
from models.pruning.slicing import load_resized


@dataclass(frozen=True)
class Blueprint:
    """All that decides a model's architecture."""

    task: str
    options: ModelOptions
    image_size: int
    classes: int

    @classmethod
    def of(cls, config: Config, classes: int) -> Self:
        """Return the blueprint of a run with this many classes."""
        return cls(config.task, config.model, config.data.image_size, classes)

    def initialised(self, seed: int) -> Network:
        """Return a new full model, on the CPU."""
        with seeded_initialisation(seed, "model"):
            return self._build()

    def skeleton(self) -> Network:
        """Return the full model's structure, which takes no memory."""
        with torch.device("meta"):
            return self._build()

    def loaded(self, weights: Channel, device: torch.device) -> Network:
        """Return a model with a copy of these weights, full or pruned."""
        model = self.skeleton()
        load_resized(model, weights)
        model.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def plan(self) -> ChannelPlan:
        """Return the model's channel groups."""
        return _plan(self)

    def _build(self) -> Network:
        return load_task(self.task).build_model(self.options, self.image_size, self.classes)


@lru_cache(maxsize=4)
def _plan(blueprint: Blueprint) -> ChannelPlan:
    return plan_channels(blueprint.initialised(seed=0), blueprint.image_size)
