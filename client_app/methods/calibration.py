"""Counts the finished model's scores on images that no part of it was fitted to."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.data.contract import Examples
from fedwild.methods.calibration import Card
from fedwild.payload import Channel, Payload, add_into
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.thresholds import calibration_counts, no_counts, threshold_channels


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"calibration.count": self._count}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        counts = self._counts(probe, guard, [self.visit.all_images("calibration")])
        return threshold_channels(counts, 1, self.options, self.visit.site.warn)

    def _count(self) -> Payload:
        visit = self.visit
        splits = [visit.all_images("calibration")]
        splits += [visit.all_images("val")] * visit.lends_validation
        splits *= sum(map(len, splits)) >= visit.min_images
        return {"histograms": self._counts(Probe(visit.model()), visit.inbox, splits)}

    def _counts(self, probe: Probe, channels: Payload, splits: list[Examples]) -> Channel:
        visit, guard, counts = self.visit, Guard.of(self.visit.config, channels), no_counts()
        for images in splits:
            read = probe.read_labelled(visit.task, visit.as_inputs(images))
            add_into(counts, calibration_counts(guard, *read))
        return counts
