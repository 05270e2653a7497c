"""The frozen model, as a monitor asks it."""

from typing import Any

from fedwild.drift.cases import Cases
from fedwild.drift.monitor import Answer, Model
from fedwild.tasks.contract import Task
from fedwild.training.inference import infer
from models.network import Network


def model_of(network: Network, task: Task[Any]) -> Model:
    """Return what gives the network's latents and likeliest classes."""

    def answer(cases: Cases) -> Answer:
        answers = infer(network, task, cases)
        return Answer(answers.latents.float().numpy(), answers.logits.argmax(dim=1).numpy())

    return answer
