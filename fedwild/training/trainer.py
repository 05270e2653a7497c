"""Local training: one loop, which every method joins through `Hooks`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedwild.config.sections import TrainOptions
from fedwild.data.contract import Examples
from fedwild.payload import Channel, Payload
from fedwild.seeding import seeded_initialisation
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Task
from fedwild.training.arithmetic import speed_up
from fedwild.training.inference import Answers, infer
from fedwild.training.optimisers import clipped_step, optimizer_for
from models.network import Forward, Network


class Hooks:
    """What a method may do to local training. Every hook is optional."""

    def set_up(self, trainer: "Trainer") -> None:
        """Act before the first step, when the model is still the one received."""

    def attach(self, trainer: "Trainer") -> None:
        """Act on the model that is about to be trained: at the start, and after pruning."""

    def transform(self, batch: Batch) -> Batch:
        """Return the batch to train on."""
        return batch

    def revise(self, trainer: "Trainer", forward: Forward) -> Forward:
        """Return the answers that the loss and the penalties see."""
        return forward

    def penalty(self, trainer: "Trainer", batch: Batch, forward: Forward) -> Tensor | None:
        """Return a term to add to the batch's mean loss."""
        return None

    def after_step(self, trainer: "Trainer") -> None:
        """Act once the model has been updated."""

    def after_epoch(self, trainer: "Trainer", epoch: int) -> None:
        """Act after an epoch, counted from 1; `trainer.replace_model` may be called."""

    def export(self, trainer: "Trainer") -> Payload:
        """Return channels to add to the site's reply."""
        return {}


class Stepper:
    """Minibatch descent. At most one method puts another stepper in its place."""

    needs_plain_arithmetic = False

    def attach(self, trainer: "Trainer") -> None:
        """Start afresh on the trainer's current model."""
        self.optimizer = optimizer_for(
            parameter_groups(trainer), trainer.options, trainer.lr, trainer.loss_scale
        )

    def epoch(self, trainer: "Trainer") -> Iterator[Tensor]:
        """Yield the indices of an epoch's batches."""
        return epoch_batches(len(trainer.examples), trainer.options, trainer.generator)

    def loss(self, trainer: "Trainer", batch: Batch) -> Tensor:
        """Return what a step descends."""
        return trainer.objective(batch)

    def step(self, trainer: "Trainer", indices: Tensor) -> None:
        """Update the model on one batch."""
        self.optimizer.zero_grad()
        (self.loss(trainer, trainer.batch(indices)) * trainer.loss_scale).backward()
        clipped_step(self.optimizer, trainer.options)


@dataclass
class Trainer:
    """One site's training in one round."""

    model: Network
    task: Task[Any]
    examples: Examples
    options: TrainOptions
    lr: float
    generator: torch.Generator
    device: torch.device
    hooks: Sequence[Hooks] = ()
    stepper: Stepper = field(default_factory=Stepper)
    loss_scale: float = 1.0
    """Multiplies the whole loss, weight decay included. A method may set it in `set_up`."""
    kept: Channel = field(default_factory=dict)
    """The received model's channels that the current one has. Empty: all."""
    stepped_on: set[int] = field(default_factory=set)
    """The examples that a step has used so far."""

    def fit(self) -> Payload:
        """Train for the round's epochs, and return what the methods export."""
        # Dropout and Faster R-CNN's sampling draw from the global generator.
        with seeded_initialisation(self.generator.initial_seed(), "layers"):
            return self._fit()

    def _fit(self) -> Payload:
        self.task = self.task.at_site(self.model, self.examples)
        for hooks in self.hooks:
            hooks.set_up(self)
        self.replace_model(self.model)
        for epoch in range(1, self.options.epochs + 1):
            for indices in self.stepper.epoch(self):
                self.stepper.step(self, indices)
                self.stepped_on.update(indices.tolist())
                for hooks in self.hooks:
                    hooks.after_step(self)
            for hooks in self.hooks:
                hooks.after_epoch(self, epoch)
        return {name: part for hooks in self.hooks for name, part in hooks.export(self).items()}

    @cached_property
    def first_answers(self) -> Answers:
        """The received model's answers on the examples. Ask for them in `set_up`."""
        return infer(self.model, self.task, self.examples)

    def replace_model(self, model: Network, kept: Channel | None = None) -> None:
        """Go on with another model, and a new optimiser."""
        self.model, self.kept = model.train(), kept or {}
        if not self.stepper.needs_plain_arithmetic:
            speed_up(model, self.options, self.device)
        self.stepper.attach(self)
        for hooks in self.hooks:
            hooks.attach(self)

    def batch(self, indices: Tensor) -> Batch:
        """Return these examples as the methods transform them."""
        batch = self.task.collate(self.examples, indices, self.device)
        for hooks in self.hooks:
            batch = hooks.transform(batch)
        return batch

    def terms(self, batch: Batch, forward: Forward | None = None) -> tuple[Tensor, list[Tensor]]:
        """Return the task's mean loss on a batch, and the methods' penalties."""
        forward = forward or self.model(batch.images)
        for hooks in self.hooks:
            forward = hooks.revise(self, forward)
        penalties = (hooks.penalty(self, batch, forward) for hooks in self.hooks)
        return self.task_loss(forward, batch), [each for each in penalties if each is not None]

    def task_loss(self, forward: Forward, batch: Batch) -> Tensor:
        """Return the task's mean loss."""
        return self.task.losses(self.model, forward, batch).mean()

    def objective(self, batch: Batch) -> Tensor:
        """Return the sum of the `terms`."""
        loss, penalties = self.terms(batch)
        return sum(penalties, loss)

    def loss(self, indices: Tensor) -> Tensor:
        """Return the objective on these examples."""
        return self.objective(self.batch(indices))


def epoch_batches(
    count: int, options: TrainOptions, generator: torch.Generator
) -> Iterator[Tensor]:
    """Yield the indices of one pass over so many examples, in batches of nearly equal size."""
    order = torch.randperm(count, generator=generator)
    batches = order.tensor_split(math.ceil(count / options.batch_size)) if count else ()
    for indices in batches[: options.max_steps]:
        # BatchNorm cannot train on a single value.
        yield indices if len(indices) > 1 else indices.repeat(2)


def parameter_groups(trainer: Trainer) -> list[dict[str, Any]]:
    """Return what an optimiser trains, with the lower rate of pretrained layers."""
    pretrained = trainer.model.pretrained_parameters()
    gentle = {id(each) for each in pretrained}
    fresh = [each for each in trainer.model.parameters() if id(each) not in gentle]
    groups = [{"params": fresh + trainer.task.own_parameters()}]
    slow = {"params": pretrained, "lr": trainer.lr * trainer.options.encoder_lr_share}
    return [*groups, slow] if pretrained else groups
