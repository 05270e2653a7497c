"""Sums the frozen model's latents by class."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.mahalanobis import Card
from fedwild.payload import Payload
from fedwild.trust.gaussians import class_moments


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"mahalanobis.fit": self._fit}

    def _fit(self) -> Payload:
        answers = self.visit.training_answers()
        classes = self.visit.blueprint.classes
        return {"class_moments": class_moments(answers.latents, answers.targets, classes)}
