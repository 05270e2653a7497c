"""Measures a site's generalization gap (Zhang et al., 2023)."""

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, scalars, weights_of
from fedwild.methods.generalization_adjustment import GeneralizationAdjustmentOptions
from fedwild.training.task import infer
from fedwild.training.trainer import Trainer
from models.network import Network
from models.pruning import kept_region


class GeneralizationAdjustmentClient(ClientMethod[GeneralizationAdjustmentOptions]):
    """Remembers its own model's validation loss, to set against the next global model's."""

    def set_up(self, trainer: Trainer) -> None:
        self._memory = self.context.memory("generalization_adjustment")
        self._reply: Payload = {}
        if (own := self._memory.recall()) and len(self.context.examples("val")):
            gap = self._loss(trainer.model) - float(own["own"]["loss"])
            self._reply = {"gap": scalars(loss=gap)}

    def export(self, trainer: Trainer) -> Payload:
        if len(self.context.examples("val")):
            self._memory.keep({"own": scalars(loss=self._loss(self._recovered(trainer)))})
        return self._reply

    def _loss(self, model: Network) -> float:
        return float(infer(model, self.context.task, self.context.examples("val")).losses.mean())

    def _recovered(self, trainer: Trainer) -> Network:
        if not trainer.kept:
            return trainer.model
        model_spec = self.context.model_spec
        weights = {name: each.clone() for name, each in self.context.weights.items()}
        for name, trained in weights_of(trainer.model).items():
            region = kept_region(model_spec.plan(), name, weights[name].shape, trainer.kept)
            weights[name][region] = trained
        return model_spec.loaded(weights, trainer.device)
