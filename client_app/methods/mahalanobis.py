"""Sums the frozen model's responses by class."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.mahalanobis import Card
from fedwild.payload import Payload
from fedwild.trust.gaussians import all_depths, class_moments
from fedwild.trust.readings import Probe


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"mahalanobis.fit": self._fit}

    def _fit(self) -> Payload:
        visit = self.visit
        reading, labels = Probe(visit.model()).read_labelled(visit.task, visit.examples("train"))
        points = all_depths(reading.latents, reading.spreads)
        return {"class_moments": class_moments(points, labels, visit.blueprint.labels)}
