"""Unpacks the model, and packs the change to it."""

from client_app.context import ClientMethod
from fedwild.messages.quantisation import is_quantised, quantised, restored
from fedwild.messages.wire import Channel
from fedwild.methods.quantise import QuantiseOptions
from fedwild.training.trainer import Trainer


class QuantiseClient(ClientMethod[QuantiseOptions]):
    """A change is far smaller than its weight, and so is rounded far more finely."""

    def adopt(self, weights: Channel) -> Channel:
        return restored(weights)

    def withhold(self, trainer: Trainer, weights: Channel) -> Channel:
        sent, start = self.context.inbox["weights"], self.context.weights
        changes = {k: each - start[k] for k, each in weights.items() if is_quantised(k, sent)}
        return weights | quantised(changes)
