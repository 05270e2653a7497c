"""Supervised split learning at a site."""

from client_app.split import SplitPart
from fedwild.methods.split import SplitFedOptions
from fedwild.payload import Payload
from fedwild.tasks.batch import Batch


class SplitFedClient(SplitPart[SplitFedOptions]):
    """The server takes the loss, and so needs the labels."""

    def beside_activations(self, batch: Batch) -> Payload:
        return {"labels": {"values": batch.labels}}
