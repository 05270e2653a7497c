"""FOOGD at a site (Liao et al., 2024): SM3D for the score model, SAG for the encoder."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from client_app.context import ClientMethod
from client_app.methods.closed_form import summed_splits
from fedwild.messages.wire import Channel, Payload, weighted_by, weights_of
from fedwild.methods.foogd import CHECK_STEP, SUM_STEP, FOOGDOptions
from fedwild.preloading import preload
from fedwild.training.augmentation import fourier_augment
from fedwild.training.discriminant import feature_sums
from fedwild.training.task import Batch, infer
from fedwild.training.trainer import Trainer
from fedwild.trust.readings import Probe
from fedwild.trust.score_mixture import ScoreMixture, corrections, solve_mixture, stopped
from models.devices import to_device
from models.network import Forward, Network
from models.score_network import ScoreNetwork, on_sphere

MIN_BANDWIDTH = 1e-6
MIN_STEIN_BANDWIDTH = 0.25
"""Per dimension. Unrelated latents on the sphere give about 0.5."""


def denoising_losses(score: ScoreNetwork | ScoreMixture, points: Tensor, noise: Tensor) -> Tensor:
    """Return each point's denoising score matching loss, multiplied by sigma squared."""
    residual: Tensor = score.sigma * score(points + score.sigma * noise) + noise
    return residual.square().sum(dim=1) / 2


def sm3d_loss(
    score: ScoreNetwork, points: Tensor, options: FOOGDOptions, generator: torch.Generator
) -> Tensor:
    """Return denoising score matching, blended with the MMD to the model's own samples."""
    matching = denoising_losses(score, points, _normal(points, generator)).mean()
    if not options.mmd_weight:
        return matching
    samples = langevin(
        score,
        _normal(points, generator),
        options.langevin_steps,
        options.langevin_step_size,
        generator,
    )
    return (1 - options.mmd_weight) * matching + options.mmd_weight * squared_mmd(points, samples)


def langevin(
    score: Callable[[Tensor], Tensor],
    points: Tensor,
    steps: int,
    step_size: float,
    generator: torch.Generator,
) -> Tensor:
    """Move points by Langevin dynamics. Gradients pass through, or MMD would train nothing."""
    for _ in range(steps):
        points = (
            points + step_size / 2 * score(points) + step_size**0.5 * _normal(points, generator)
        )
    return points


def squared_mmd(first: Tensor, second: Tensor) -> Tensor:
    """Return the biased MMD² under a Gaussian kernel of median bandwidth."""
    distances = squared_distances(torch.cat([first, second]))
    kernel = torch.exp(-distances / _median_off_diagonal(distances))
    split = len(first)
    within = kernel[:split, :split].mean() + kernel[split:, split:].mean()
    return within - 2 * kernel[:split, split:].mean()


def stein_kernel(points: Tensor, scores: Tensor, bandwidth: Tensor | float | None = None) -> Tensor:
    """Return the Stein kernel of every pair, whose mean is the KSD, in O(B² + BD) memory."""
    count, size = points.shape
    distances = squared_distances(points)
    if bandwidth is None:
        median = _median_off_diagonal(distances) / math.log(count + 1)
        # Where one class fills a batch the median collapses, and the gradient would explode.
        bandwidth = median.clamp_min(MIN_STEIN_BANDWIDTH * size)
    products = scores @ points.T
    own = products.diagonal()
    cross = own[:, None] + own[None, :] - products - products.T
    curvature = 2 * size / bandwidth - 4 * distances / bandwidth**2
    return torch.exp(-distances / bandwidth) * (
        scores @ scores.T + 2 / bandwidth * cross + curvature
    )


def squared_distances(points: Tensor) -> Tensor:
    """Return the squared distance of every pair."""
    gram = points @ points.T
    lengths = gram.diagonal()
    return (lengths[:, None] + lengths[None, :] - 2 * gram).clamp_min(0)


def _median_off_diagonal(distances: Tensor) -> Tensor:
    # Not by a mask, for which the host would wait on a GPU.
    count = len(distances)
    off_diagonal = distances.detach().flatten()[1:].view(count - 1, count + 1)[:, :-1]
    return off_diagonal.median().clamp_min(MIN_BANDWIDTH)


def _normal(like: Tensor, generator: torch.Generator) -> Tensor:
    return to_device(torch.randn(like.shape, generator=generator, dtype=like.dtype), like.device)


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


class FOOGDClient(ClientMethod[FOOGDOptions]):
    """Aligns the latents of Fourier-augmented images with the score model's density.

    The interleaved schedule gives them a forward pass of their own, as in the paper. The frozen
    one augments the training batch itself, and so needs no second pass.
    """

    def steps(self) -> dict[str, Callable[[], Payload]]:
        if self.options.schedule != "solved":
            return {"foogd.fit": self._fit}
        return {SUM_STEP: self._sum, CHECK_STEP: self._check}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        if self.options.schedule != "solved" or not len(self.context.images("train")):
            return {}
        model = solve_mixture(self._latent_sums(probe.network), self.options.sigma)
        return {"score_model": stopped(model, self._held_out_losses(probe.network, model))}

    def set_up(self, trainer: Trainer) -> None:
        self._score = self._received_score() if "score_model" in self.context.inbox else None
        self._score_trainer = None
        if self._score and self.options.schedule == "interleaved":
            self._score_trainer = ScoreTrainer(self._score, self.options, self.generator, SCORE_LR)

    def transform(self, batch: Batch) -> Batch:
        return batch if self._score_trainer else batch._replace(images=self._augmented(batch))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if self._score_trainer:
            self._score_trainer.step(forward.latents)
        # In round 1 the score model is still random, and two images give no bandwidth.
        is_useful = self.context.request.round > 1 and len(batch.images) > 2
        if not (self._score and self.options.sag_weight and is_useful):
            return None
        latents = (
            trainer.model(self._augmented(batch)).latents
            if self._score_trainer
            else forward.latents
        )
        points = on_sphere(latents)
        return self.options.sag_weight * stein_kernel(points, self._score(points)).mean()

    def export(self, trainer: Trainer) -> Payload:
        return self._score_reply(self._score) if self._score and self._score_trainer else {}

    def _fit(self) -> Payload:
        arguments = self.context.request.arguments
        latents = self.context.training_answers().latents.to(self.context.device)
        generator = self.context.generator("foogd.fit", int(arguments["exchange"]))
        progress = int(arguments["exchange"]) / int(arguments["exchanges"])
        score = self._received_score()
        options = self.options.model_copy(update={} if arguments["mmd"] else {"mmd_weight": 0})
        fit_one_exchange(score, latents, options, progress, generator)
        return self._score_reply(score)

    def _sum(self) -> Payload:
        return {"latent_sums": self._latent_sums(self.context.model())}

    def _check(self) -> Payload:
        losses = self._held_out_losses(self.context.model(), self.context.inbox["score_model"])
        return {"denoising_losses": {"sums": losses}}

    def _latent_sums(self, network: Network) -> Channel:
        context = self.context
        splits = [
            infer(network, context.task, context.as_inputs(s)) for s in summed_splits(context)
        ]
        latents, _, labels, _ = map(torch.cat, zip(*splits, strict=True))
        return feature_sums(
            on_sphere(latents), labels, context.model_spec.labels, context.min_images
        )

    def _held_out_losses(self, network: Network, model: Channel) -> Tensor:
        """All corrections meet the same noise, so that little of it is in their differences."""
        points = on_sphere(infer(network, self.context.task, self.context.examples("val")).latents)
        noise = _normal(points, self.context.generator(CHECK_STEP))
        losses = [
            denoising_losses(ScoreMixture(each), points, noise) for each in corrections(model)
        ]
        return torch.stack(losses).double().sum(dim=1)

    def _augmented(self, batch: Batch) -> Tensor:
        return fourier_augment(batch.images, self.options.fourier_probability, self.generator)

    def _received_score(self) -> ScoreNetwork:
        score = ScoreNetwork.loaded(self.context.inbox["score_model"])
        return score.to(self.context.device).requires_grad_(False)

    def _score_reply(self, score: ScoreNetwork) -> Payload:
        return {"score_model": weighted_by(self.context.request.count, weights_of(score))}
