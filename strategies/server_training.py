"""Training on the labelled images that the server itself holds."""

from functools import cached_property
from typing import Any

import torch

from fedwild.config.schema import Config
from fedwild.data.contract import SiteData
from fedwild.data.server_images import own_images
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.methods import ViewOptions
from fedwild.seeding import generator_for
from fedwild.training.task import Batch, Task
from fedwild.training.trainer import Hooks, Trainer
from fedwild.training.views import weak_view
from models.network import Network


class ServerImages:
    """They are read on first use."""

    def __init__(self, config: Config, *, simulated: bool) -> None:
        self._config, self._simulated = config, simulated

    @property
    def are_given(self) -> bool:
        """Whether the config names any."""
        data = self._config.data
        return bool(data.server_path or (data.server_labels and self._simulated))

    @cached_property
    def data(self) -> SiteData:
        """The images."""
        config, reader = self._config, self._config.task_options.reader()
        if config.data.server_path:
            return own_images(config.data.server_path, config.data, reader)
        if self.are_given and (server := simulate(config.data, config.data_seed, reader).server):
            return server
        raise InputError(
            "The server is to train, and has no images. Set data.server_path to labelled ones on "
            "the server. A simulation may instead set data.server_labels."
        )

    def train(self, model: Network, task: Task[Any], epochs: int, number: int, turn: int) -> None:
        """Train the model in place, with the sites' options and that round's learning rate."""
        config, generator = self._config, generator_for(self._config.seed, "server", number, turn)
        views = [method for method in config.methods.values() if isinstance(method, ViewOptions)]
        Trainer(
            model=model,
            task=task,
            examples=self.data.examples("train", task.classes),
            options=config.train.model_copy(update={"epochs": epochs}),
            lr=config.train.lr_in(number, config.rounds),
            generator=generator,
            device=next(model.parameters()).device,
            hooks=[_WeakViews(method, generator) for method in views[:1]],
        ).fit()


class _WeakViews(Hooks):
    def __init__(self, options: ViewOptions, generator: torch.Generator) -> None:
        self._options, self._generator = options, generator

    def transform(self, batch: Batch) -> Batch:
        return batch._replace(images=weak_view(batch.images, self._options, self._generator))
