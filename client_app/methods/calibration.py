"""Counts the finished model's scores on images that neither training nor selection has seen."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.calibration import Card
from fedwild.payload import Channel, Payload
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.thresholds import calibration_counts, threshold_channels


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"calibration.count": self._count}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        return threshold_channels(self._counts(probe, guard), 1, self.options, self.visit.site.warn)

    def _count(self) -> Payload:
        return {"histograms": self._counts(Probe(self.visit.model()), self.visit.inbox)}

    def _counts(self, probe: Probe, guard: Payload) -> Channel:
        read = probe.read_labelled(self.visit.task, self.visit.examples("calibration"))
        return calibration_counts(Guard.of(self.visit.config, guard), *read)
