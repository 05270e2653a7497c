"""Sums the frozen model's responses by class. Rare classes share one more row."""

from collections.abc import Callable

from client_app.context import ClientMethod
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.mahalanobis import MahalanobisOptions
from fedwild.trust.gaussians import (
    all_depths,
    class_moments,
    gaussian_channels,
    with_small_classes_pooled,
)
from fedwild.trust.readings import Probe


class MahalanobisClient(ClientMethod[MahalanobisOptions]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"mahalanobis.fit": self._fit}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        return gaussian_channels(self._moments(probe), probe.network.latent_size)

    def _fit(self) -> Payload:
        return {"class_moments": self._moments(Probe(self.context.model()))}

    def _moments(self, probe: Probe) -> Channel:
        reading, labels = probe.read_labelled(self.context.task, self.context.examples("train"))
        points = all_depths(reading.latents, reading.spreads)
        moments = class_moments(points, labels, self.context.model_spec.labels + 1)
        return with_small_classes_pooled(moments, self.context.min_images)
