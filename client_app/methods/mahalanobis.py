"""Sums the frozen model's responses by class. Rare classes share one more row."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.mahalanobis import Card
from fedwild.payload import Channel, Payload
from fedwild.trust.gaussians import (
    all_depths,
    class_moments,
    gaussian_channels,
    with_small_classes_pooled,
)
from fedwild.trust.readings import Probe


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"mahalanobis.fit": self._fit}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        return gaussian_channels(self._moments(probe), probe.network.latent_size)

    def _fit(self) -> Payload:
        return {"class_moments": self._moments(Probe(self.visit.model()))}

    def _moments(self, probe: Probe) -> Channel:
        reading, labels = probe.read_labelled(self.visit.task, self.visit.examples("train"))
        points = all_depths(reading.latents, reading.spreads)
        moments = class_moments(points, labels, self.visit.blueprint.labels + 1)
        return with_small_classes_pooled(moments, self.visit.min_images)
