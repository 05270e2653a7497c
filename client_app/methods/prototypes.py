"""Sums the latents of each class that has enough images."""

from collections.abc import Callable

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload
from fedwild.methods.prototypes import STEP, PrototypesOptions
from fedwild.training.sketches import group_sums
from fedwild.training.task import infer
from fedwild.training.trainer import Trainer
from models.network import Network


class PrototypesClient(ClientMethod[PrototypesOptions]):
    """Measures its own model after training, and the finished model when asked."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: lambda: self._sums(self.context.model())}

    def export(self, trainer: Trainer) -> Payload:
        return self._sums(trainer.model)

    def _sums(self, model: Network) -> Payload:
        answers = infer(model, self.context.task, self.context.examples("train"))
        summed, classes = (
            self.context.in_large_groups(answers.labels),
            self.context.model_spec.classes,
        )
        return {"class_sums": group_sums(answers.latents[summed], answers.labels[summed], classes)}
