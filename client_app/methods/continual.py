"""Trains on a stage's classes, as if no later one existed."""

from collections.abc import Callable

import numpy as np
import torch

from client_app.context import ClientMethod
from fedwild.data.domain import Selected
from fedwild.messages.wire import Payload
from fedwild.methods.continual import SCORE_STEP, ContinualOptions
from fedwild.training.task import infer
from fedwild.training.trainer import Trainer
from models.network import RULED_OUT, Forward


class ContinualClient(ClientMethod[ContinualOptions]):
    """A site with too few images of the stage's classes returns the model as it came."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {SCORE_STEP: self._score}

    def set_up(self, trainer: Trainer) -> None:
        images, stage = self.context.images("train"), self.context.inbox["stage"]
        rows = self.context.enough(np.flatnonzero(stage["open"].numpy()[images.labels]))
        trainer.examples = self.context.as_inputs(Selected(images, rows, images.labels[rows]))
        self._is_unknown = ~stage["known"].to(trainer.device)

    def revise(self, trainer: Trainer, forward: Forward) -> Forward:
        return forward._replace(outputs=forward.outputs.masked_fill(self._is_unknown, RULED_OUT))

    def _score(self) -> Payload:
        context, known = self.context, self.context.inbox["stage"]["known"]
        test = context.as_inputs(context.all_images("test"))
        _, logits, labels, _ = infer(context.model(), context.task, test)
        is_right = logits.masked_fill(~known, RULED_OUT).argmax(dim=1) == labels
        right, wrong = (
            torch.bincount(labels[each], minlength=len(known)).double() * known
            for each in (is_right, ~is_right)
        )
        return {"stage_scores": {"right": right, "wrong": wrong}}
