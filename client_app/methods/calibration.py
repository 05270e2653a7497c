"""Counts the finished model's scores on images that no part of it was fitted to."""

from collections.abc import Callable

import torch

from client_app.context import ClientMethod
from client_app.methods.closed_form import left_out
from fedwild.config.schema import Need
from fedwild.data.contract import Examples
from fedwild.messages.protocol import LEFT_OUT
from fedwild.messages.wire import Channel, Payload, add_into
from fedwild.methods.calibration import CalibrationOptions
from fedwild.tasks.volumes.cases import VolumeCases
from fedwild.tasks.volumes.task import VolumeSegmentation
from fedwild.tasks.whole_image import WholeImageTask, calibrated_channels
from fedwild.trust.calibration import (
    calibration_counts,
    no_counts,
    sendable_rows,
)
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.risk import risk_counts
from fedwild.trust.scoring import score

ENOUGH_SCANS = 19
"""The fewest that can set a threshold for 5% of false alarms."""


class CalibrationClient(ClientMethod[CalibrationOptions]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"calibration.count": self._count}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        context = self.context
        counts = self._counts([(probe, context.all_images("calibration"))], guard, least=1)
        return calibrated_channels(context.task, counts, context.config, context.site.warn)

    def _count(self) -> Payload:
        context, least = self.context, self.context.min_images
        splits = [context.all_images("calibration")]
        splits += [context.all_images("val")] * context.lends_validation
        splits *= sum(map(len, splits)) >= least
        probe = Probe(context.model())
        counts = self._counts([(probe, each) for each in splits], context.inbox, least)
        if isinstance(context.task, VolumeSegmentation) and sum(map(len, splits)) < ENOUGH_SCANS:
            add_into(counts, self._of_training_scans(probe))
        if LEFT_OUT in context.inbox:
            # The detector has seen the training images, but these weights have not.
            unseen = [(Probe(model), images) for model, images in left_out(context)]
            of_detector = {name: counts[name] for name in ("ood", "semantic")}
            counts = self._counts(unseen, context.inbox, least) | of_detector
        # A site that keeps its results by class to itself does not show its classes here either.
        confusion = context.config.channels().get("confusion")
        by_class = confusion is not None and context.site.policy.permits(confusion)
        counts["conformal"] = sendable_rows(counts["conformal"], least, by_class)
        if confusion is not None and not by_class and "positive" in counts:
            counts["positive"] = torch.zeros_like(counts["positive"])
        return {"histograms": counts}

    def _of_training_scans(self, probe: Probe) -> Channel:
        """Few sites can spare enough scans. These set no margin, and make a detector flag more."""
        context = self.context
        reading, labels = probe.read_labelled(context.task, context.images("train"))
        return calibration_counts(Guard.of(context.config, context.inbox), reading, labels)

    def _counts(
        self, parts: list[tuple[Probe, Examples]], channels: Payload, least: int
    ) -> Channel:
        context, task = self.context, self.context.task
        guard, has_labels = Guard.of(context.config, channels), Need.LABELS in task.options.meets()
        counts = no_counts(len(context.request.classes) * has_labels)
        if isinstance(task, VolumeSegmentation):
            scored = [VolumeCases(task, probe, images).scored for probe, images in parts]
        else:
            scored = [score(probe, guard, task, context.as_inputs(own)) for probe, own in parts]
        for each in scored:
            add_into(counts, calibration_counts(guard, each.reading, each.labels))
        if task.options.scores_cases():
            curves = [each.scores for each in scored if len(each.scores)]
            return counts | risk_counts(torch.cat([torch.zeros(0), *curves]), least)
        if not isinstance(task, WholeImageTask):
            return counts
        scores = torch.cat([task.no_truths().float(), *(each.scores for each in scored)])
        truths = torch.cat([task.no_truths(), *(task.truths(images) for _, images in parts)])
        return counts | task.decision_counts(scores, truths, context.config, least)
