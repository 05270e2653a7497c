"""FOOGD at a site (Liao et al., 2024): SM3D for the score model, SAG for the encoder."""

from collections.abc import Callable

from torch import Tensor

from client_app.methods import ClientMethod
from fedwild.methods.foogd import FOOGDOptions
from fedwild.payload import Payload, weighted_by, weights_of
from fedwild.tasks.batch import Batch
from fedwild.training.augmentation import fourier_augment
from fedwild.training.score_matching import stein_kernel
from fedwild.training.trainer import Trainer
from fedwild.trust.score_fitting import SCORE_LR, ScoreTrainer, fit_one_exchange
from models.network import Forward
from models.score_network import ScoreNetwork, on_sphere


class FOOGDClient(ClientMethod[FOOGDOptions]):
    """Aligns the latents of Fourier-augmented images with the score model's density.

    The interleaved schedule gives them a forward pass of their own, as in the paper. The frozen
    one augments the training batch itself, and so needs no second pass.
    """

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"foogd.fit": self._fit}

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

    def _augmented(self, batch: Batch) -> Tensor:
        return fourier_augment(batch.images, self.options.fourier_probability, self.generator)

    def _received_score(self) -> ScoreNetwork:
        score = ScoreNetwork.loaded(self.context.inbox["score_model"])
        return score.to(self.context.device).requires_grad_(False)

    def _score_reply(self, score: ScoreNetwork) -> Payload:
        return {"score_model": weighted_by(self.context.request.count, weights_of(score))}
