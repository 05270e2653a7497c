"""Local training: one loop, which every method joins through `Hooks`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedwild.config.sections import TrainOptions
from fedwild.data.contract import Examples
from fedwild.payload import Payload
from fedwild.tasks import Batch, Task
from models.network import Forward, Network


class Hooks:
    """What a method may do to local training. Every hook is optional."""

    def set_up(self, trainer: "Trainer") -> None:
        """Act before the first step, when the model is still the one received."""

    def transform(self, batch: Batch) -> Batch:
        """Return the batch to train on."""
        return batch

    def penalty(self, trainer: "Trainer", batch: Batch, forward: Forward) -> Tensor | None:
        """Return a term to add to the batch's mean loss."""
        return None

    def after_epoch(self, trainer: "Trainer", epoch: int) -> None:
        """Act after an epoch, counted from 1; `trainer.replace_model` may be called."""

    def export(self, trainer: "Trainer") -> Payload:
        """Return channels to add to the site's reply."""
        return {}


class Stepper:
    """Minibatch SGD. At most one method puts another stepper in its place."""

    def attach(self, trainer: "Trainer") -> None:
        """Start afresh on the trainer's current model."""
        self.optimizer: torch.optim.Optimizer = torch.optim.SGD(
            trainer.model.parameters(),
            lr=trainer.lr,
            momentum=trainer.options.momentum,
            weight_decay=trainer.options.weight_decay,
        )

    def epoch(self, trainer: "Trainer") -> Iterator[Tensor]:
        """Yield the indices of an epoch's batches, which are of nearly equal size."""
        order = torch.randperm(len(trainer.examples), generator=trainer.generator)
        for indices in order.tensor_split(math.ceil(len(order) / trainer.options.batch_size)):
            # BatchNorm cannot train on a single value.
            yield indices if len(indices) > 1 else indices.repeat(2)

    def step(self, trainer: "Trainer", indices: Tensor) -> None:
        """Update the model on one batch."""
        self.optimizer.zero_grad()
        trainer.loss(indices).backward()
        if bound := trainer.options.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(trainer.model.parameters(), bound)
        self.optimizer.step()


@dataclass
class Trainer:
    """One site's training in one round."""

    model: Network
    task: Task
    examples: Examples
    options: TrainOptions
    lr: float
    generator: torch.Generator
    device: torch.device
    hooks: Sequence[Hooks] = ()
    stepper: Stepper = field(default_factory=Stepper)

    def fit(self) -> Payload:
        """Train for the round's epochs, and return what the methods export."""
        for hooks in self.hooks:
            hooks.set_up(self)
        self.replace_model(self.model)
        for epoch in range(1, self.options.epochs + 1):
            for indices in self.stepper.epoch(self):
                self.stepper.step(self, indices)
            for hooks in self.hooks:
                hooks.after_epoch(self, epoch)
        return {name: part for hooks in self.hooks for name, part in hooks.export(self).items()}

    def replace_model(self, model: Network) -> None:
        """Go on with another model, and a new optimiser."""
        self.model = model.train()
        self.stepper.attach(self)

    def loss(self, indices: Tensor) -> Tensor:
        """Return the task's mean loss on these examples, plus the methods' penalties."""
        batch = self.task.collate(self.examples, indices, self.device)
        for hooks in self.hooks:
            batch = hooks.transform(batch)
        forward = self.model(batch.images)
        loss = self.task.losses(forward.outputs, batch.targets).mean()
        for hooks in self.hooks:
            if (penalty := hooks.penalty(self, batch, forward)) is not None:
                loss = loss + penalty
        return loss
