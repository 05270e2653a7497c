"""Supervised split learning's client half."""

from client_app.split import SplitPart
from fedwild.methods.split import Card
from fedwild.payload import Payload
from fedwild.tasks.batch import Batch


class Part(SplitPart[Card]):
    """The server takes the loss, and so needs the labels."""

    def beside_activations(self, batch: Batch) -> Payload:
        return {"labels": {"values": batch.labels}}
