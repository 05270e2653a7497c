"""Sets thresholds from the sites' summed histograms of scores on their calibration images."""

from fedwild.methods.calibration import CalibrationOptions
from fedwild.model_spec import ModelSpec
from fedwild.trust.calibration import no_counts, threshold_channels
from fedwild.trust.guard import add_to_guard
from strategies.contracts import Federation, Query, Release, Stage


class Thresholds(Stage):
    """Calibrates IsOUT and the prediction sets."""

    def __init__(self, options: CalibrationOptions) -> None:
        super().__init__()
        self._options = options

    def release(self, federation: Federation, release: Release) -> None:
        query = Query(
            "calibration.count",
            expect={"histograms": no_counts()},
            send=lambda site: release.to_calibrate(site) | release.guard,
        )
        total = federation.total(query, release.calibrators(federation.full_model_members()))
        counts, sites = total.sums["histograms"], len(total.sites)
        channels = threshold_channels(counts, sites, self._options, federation.warn)
        add_to_guard(release.guard, channels, release.weights)


def stages(options: CalibrationOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Thresholds(options)]
