"""FedBN (Li et al., 2021)."""

from torch import nn

from client_app.context import ClientMethod
from fedwild.messages.wire import Channel
from fedwild.methods.fedbn import FedBNOptions
from fedwild.training.task import measure_batch_norm
from fedwild.training.trainer import Trainer
from models.network import Network
from models.pruning import WHOLE, kept_region


class FedBNClient(ClientMethod[FedBNOptions]):
    """In place of its own layers, the site returns those that it was sent."""

    def adopt(self, weights: Channel) -> Channel:
        return weights | self.context.memory("fedbn").recall().get("layers", {})

    def withhold(self, trainer: Trainer, weights: Channel) -> Channel:
        sent, own = self.context.inbox["weights"], {}
        for name in _batch_norm_tensors(trainer.model):
            region = WHOLE
            if trainer.kept:
                plan = self.context.model_spec.plan()
                region = kept_region(plan, name, sent[name].shape, trainer.kept)
            own[name] = self.context.weights[name].clone()
            own[name][region], weights = weights[name], weights | {name: sent[name][region]}
        self.context.memory("fedbn").keep({"layers": own})
        return weights

    def personalise(self, model: Network) -> None:
        """The statistics that the site has are of its last local model, not of the average."""
        measure_batch_norm(model, self.context.task, self.context.examples("train"))


def _batch_norm_tensors(model: Network) -> list[str]:
    layers = [
        (path, each) for path, each in model.named_modules() if isinstance(each, nn.BatchNorm2d)
    ]
    return [f"{path}.{name}" for path, layer in layers for name in layer.state_dict()]
