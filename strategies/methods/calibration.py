"""Sets thresholds from the sites' summed histograms of scores on their calibration images."""

import torch

from fedwild.config.schema import Need
from fedwild.methods.calibration import CalibrationOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.whole_image import WholeImageTask, calibrated_channels
from fedwild.trust.calibration import no_counts
from fedwild.trust.guard import add_to_guard
from fedwild.trust.risk import risk_counts
from strategies.contracts import Federation, Query, Release, Stage


class Thresholds(Stage):
    """Calibrates IsOUT and the prediction sets."""

    def release(self, federation: Federation, release: Release) -> None:
        has_labels = Need.LABELS in federation.config.task_options.meets()
        task, config = federation.task, federation.config
        template = no_counts(len(federation.registry.classes) * has_labels)
        if isinstance(task, WholeImageTask):
            template |= task.decision_counts(task.no_truths(), task.no_truths(), config, 1)
        if task.options.scores_cases():
            template |= risk_counts(torch.zeros(0), 1)
        query = Query(
            "calibration.count",
            expect={"histograms": template},
            send=lambda site: release.to_calibrate(site) | release.guard,
        )
        total = federation.total(query, release.calibrators(federation.full_model_members()))
        channels = calibrated_channels(task, total.sums["histograms"], config, federation.warn)
        add_to_guard(release.guard, channels, release.weights)


def stages(options: CalibrationOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Thresholds()]
