"""Counts the shared model's right answers on the validation images."""

from collections.abc import Callable

import torch

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload
from fedwild.methods.early_stopping import STEP, EarlyStoppingOptions
from fedwild.training.task import infer


class EarlyStoppingClient(ClientMethod[EarlyStoppingOptions]):
    """Answers one step."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._score}

    def _score(self) -> Payload:
        context = self.context
        images = context.as_inputs(context.all_images("val"))
        _, logits, labels, _ = infer(context.model(), context.task, images)
        of_class = torch.nn.functional.one_hot(labels, logits.shape[1]).double()
        right = (logits.argmax(dim=1) == labels).double() @ of_class
        return {"validation": {"images": of_class.sum(dim=0), "right": right}}
