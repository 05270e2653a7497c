"""Unpacks the model, and packs the change to it."""

from client_app.methods import SitePart
from fedwild.methods.quantise import Card
from fedwild.payload import Channel
from fedwild.quantisation import is_quantised, quantised, restored
from fedwild.training.trainer import Trainer


class Part(SitePart[Card]):
    """A change is far smaller than its weight, and so is rounded far more finely."""

    def adopt(self, weights: Channel) -> Channel:
        return restored(weights)

    def withhold(self, trainer: Trainer, weights: Channel) -> Channel:
        sent, start = self.visit.inbox["weights"], self.visit.weights
        changes = {k: each - start[k] for k, each in weights.items() if is_quantised(k, sent)}
        return weights | quantised(changes)
