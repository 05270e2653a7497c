"""The frozen model, as a monitor asks it."""

from typing import Any

import torch

from fedwild.monitoring.cases import Cases
from fedwild.monitoring.monitor import Answer, Model
from fedwild.training.task import Task, forwards
from models.network import Network


def model_of(network: Network, task: Task[Any]) -> Model:
    """Return what gives the network's latents and likeliest classes."""

    def answer(cases: Cases) -> Answer:
        # Not `infer`, whose losses need a label for every case.
        latents, classes = [torch.zeros(0, network.latent_size)], [torch.arange(0)]
        for forward, _ in forwards(network, task, cases):
            latents.append(forward.latents.float().cpu())
            classes.append(network.logits(forward).argmax(dim=1).cpu())
        return Answer(torch.cat(latents).numpy(), torch.cat(classes).numpy())

    return answer
