"""Sums the finished model's validation losses at each temperature."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.temperature import Card
from fedwild.payload import Channel, Payload
from fedwild.trust.readings import Probe
from fedwild.trust.temperature import grid_losses, temperature_channels


class Part(SitePart[Card]):
    """Leaves the calibration images alone: a fit to them would void the sets' guarantee."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"temperature.fit": self._fit}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        return temperature_channels(self._losses(probe), self.visit.site.warn)

    def _fit(self) -> Payload:
        return {"temperature_losses": self._losses(Probe(self.visit.model()))}

    def _losses(self, probe: Probe) -> Channel:
        reading, labels = probe.read_labelled(self.visit.task, self.visit.examples("val"))
        return grid_losses(reading.draws, labels)
