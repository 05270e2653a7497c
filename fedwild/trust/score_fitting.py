"""Trains FOOGD's score model on latents."""

import math

import torch
from torch import Tensor

from fedwild.methods.foogd import FOOGDOptions
from fedwild.preloading import preload
from fedwild.training.score_matching import sm3d_loss
from models.score_network import ScoreNetwork, on_sphere

SCORE_LR = 1e-3
SCORE_BATCH_SIZE = 64


class ScoreTrainer:
    """Trains a score model, which stays frozen between its steps."""

    def __init__(
        self, score: ScoreNetwork, options: FOOGDOptions, generator: torch.Generator, lr: float
    ) -> None:
        self._score, self._options, self._generator = score, options, generator
        preload("torch._dynamo")  # The first optimiser imports it.
        self._optimizer = torch.optim.Adam(score.parameters(), lr=lr, fused=True)

    def step(self, latents: Tensor) -> None:
        """Take one SM3D step on some latents."""
        self._score.requires_grad_(True)
        self._optimizer.zero_grad()
        sm3d_loss(
            self._score, on_sphere(latents.detach()), self._options, self._generator
        ).backward()
        self._optimizer.step()
        self._score.requires_grad_(False)


def fit_one_exchange(
    score: ScoreNetwork,
    latents: Tensor,
    options: FOOGDOptions,
    progress: float,
    generator: torch.Generator,
) -> None:
    """Take an exchange's steps, at a rate that falls as the fit's `progress` nears 1."""
    trainer = ScoreTrainer(score, options, generator, SCORE_LR * (1 + math.cos(math.pi * progress)))
    for _ in range(options.local_steps):
        trainer.step(latents[torch.randint(len(latents), (SCORE_BATCH_SIZE,), generator=generator)])
