"""Supervised split learning at the server (Thapa et al., 2022)."""

import torch
from fedwild.model_spec import ModelSpec
from torch import Tensor
from torch.nn import functional

from fedwild.methods.split import SplitFedOptions
from fedwild.payload import BadPayload, Payload
from fedwild.screening import screen_channel
from models.network import Network
from strategies.contracts import Stage
from strategies.split import SplitTraining


class Supervised(SplitTraining):
    """Cross-entropy, on the labels that come with the activations."""

    def screen_batch(self, reply: Payload, rows: int) -> None:
        screen_channel("labels", reply.get("labels", {}), {"values": torch.arange(rows)}, "*")
        if reply["labels"]["values"].max() >= self._model_spec.classes:
            raise BadPayload("a label is of no class")

    def loss(self, back: Network, activations: list[Tensor], replies: list[Payload]) -> Tensor:
        labels = torch.cat([each["labels"]["values"] for each in replies])
        return functional.cross_entropy(back(torch.cat(activations)).outputs, labels)


def stages(options: SplitFedOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    model_spec.front(options.cut)  # A cut that is too deep is refused before any round.
    return [Supervised(options)]
