"""DP-SGD (Abadi et al., 2016) as the trainer's step, through Opacus."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from client_app.context import ClientMethod, Cost
from fedwild.methods.dp_sgd import DPSGDOptions
from fedwild.privacy.accounting import Mechanism
from fedwild.privacy.noise import Noise
from fedwild.training.trainer import Stepper, Trainer, parameter_groups, torch_optimizer_for

if TYPE_CHECKING:
    from fedwild.privacy.private_optimizer import PrivateOptimizer


class PrivateStepper(Stepper):
    """Takes exactly the steps of one `Mechanism`, on Poisson batches."""

    needs_plain_arithmetic = True  # Opacus knows only PyTorch's layers, and clips in float32.
    optimizer: "PrivateOptimizer"

    def __init__(self, mechanism: Mechanism, clip_norm: float, noise: Noise) -> None:
        self._mechanism, self._clip_norm, self._noise = mechanism, clip_norm, noise

    def attach(self, trainer: Trainer) -> None:
        from fedwild.privacy.private_optimizer import PrivateOptimizer

        _make_convolutions_contiguous(trainer.model)
        groups = parameter_groups(trainer)
        self._watch(trainer.model)
        self.optimizer = PrivateOptimizer(
            torch_optimizer_for(groups, trainer.options, trainer.lr, trainer.loss_scale),
            self._noise,
            noise_multiplier=self._mechanism.noise_multiplier,
            clip_norm=self._clip_norm,
            expected_batch_size=trainer.options.batch_size,
        )

    def epoch(self, trainer: Trainer) -> Iterator[Tensor]:
        for _ in range(self._mechanism.steps // trainer.options.epochs):
            draws = torch.from_numpy(self._noise.uniform(len(trainer.examples)))
            yield (draws < self._mechanism.sample_rate).nonzero().flatten()

    def step(self, trainer: Trainer, indices: Tensor) -> None:
        self.optimizer.zero_grad()
        if not len(indices):
            self.optimizer.step_without_examples()
            return
        with warnings.catch_warnings():
            # Opacus hooks the first layer too, whose input rightly needs no gradient.
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            trainer.loss(indices).backward()
        self.optimizer.step()

    def _watch(self, model: nn.Module) -> None:
        from opacus import GradSampleModule

        self._recorder = GradSampleModule(model)


class OneByOneStepper(PrivateStepper):
    """Takes the same steps with a pass for each image, which is right for any module and loss.

    Opacus's hooks are right only for the layers that it knows, used as it expects.
    """

    def step(self, trainer: Trainer, indices: Tensor) -> None:
        self.optimizer.zero_grad()
        state = {name: each.clone() for name, each in trainer.model.state_dict().items()}
        for index in indices:
            self.optimizer.add_example(trainer.loss(index[None]))
            # Only the noised gradient may change what leaves, or what the next image meets.
            trainer.model.load_state_dict(state)
        self.optimizer.step_without_examples()

    def _watch(self, model: nn.Module) -> None:
        """It needs no hooks."""


def _make_convolutions_contiguous(model: nn.Module) -> None:
    """Opacus silently computes wrong per-example gradients from channels-last inputs."""
    model.to(memory_format=torch.contiguous_format)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


class DPSGDClient(ClientMethod[DPSGDOptions]):
    """Uses only the count that the site declared, which may itself be noised."""

    @cached_property
    def _mechanism(self) -> Mechanism:
        return self.options.round_mechanism(self.context.config, self.context.request.count)

    def cost(self) -> Cost | None:
        if self.context.request.step != "train":
            return None
        config = self.context.config
        charged = self._mechanism.changing(config.data.images_changed_by_one)
        return Cost(charged, self.options.privatises(config))

    def stepper(self) -> Stepper:
        kind = OneByOneStepper if self.context.config.plugins else PrivateStepper
        return kind(self._mechanism, self.options.clip_norm, self.context.noise("dp_sgd"))
