"""Scores the shared model on the validation images."""

from collections.abc import Callable
from typing import cast

import torch

from client_app.context import ClientMethod
from fedwild.config.schema import Need
from fedwild.messages.wire import Payload
from fedwild.methods.early_stopping import STEP, EarlyStoppingOptions
from fedwild.tasks.whole_image import WholeImageTask
from fedwild.training.task import forwards


class EarlyStoppingClient(ClientMethod[EarlyStoppingOptions]):
    """Answers one step."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._score}

    def _score(self) -> Payload:
        context = self.context
        task, has_labels = (
            cast(WholeImageTask, context.task),
            Need.LABELS in context.task.options.meets(),
        )
        # Counts of right answers may leave however few the images are.
        images = context.all_images("val") if has_labels else context.images("val")
        answers = forwards(context.model(), task, context.as_inputs(images))
        outputs = torch.cat([task.no_truths(), *(forward.outputs.cpu() for forward, _ in answers)])
        return {"validation": task.solver.scores(outputs, task.truths(images), context.min_images)}
