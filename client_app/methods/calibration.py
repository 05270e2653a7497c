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
from fedwild.trust.calibration import (
    calibration_counts,
    no_counts,
    sendable_rows,
    threshold_channels,
)
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe


class CalibrationClient(ClientMethod[CalibrationOptions]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"calibration.count": self._count}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        counts = self._counts(probe, guard, [self.context.all_images("calibration")])
        return threshold_channels(counts, self.options, self.context.site.warn)

    def _count(self) -> Payload:
        context = self.context
        splits = [context.all_images("calibration")]
        splits += [context.all_images("val")] * context.lends_validation
        splits *= sum(map(len, splits)) >= context.min_images
        probe = Probe(context.model())
        counts = self._counts(probe, context.inbox, splits)
        if LEFT_OUT in context.inbox:
            # The detector has seen the training images, but these weights have not.
            counts["conformal"] = torch.zeros_like(counts["conformal"])
            for model, images in left_out(context):
                unseen = self._counts(Probe(model), context.inbox, [images])
                counts["conformal"] += unseen["conformal"]
        # A site that keeps its results by class to itself does not show its classes here either.
        confusion = context.config.channels().get("confusion")
        by_class = confusion is not None and context.site.policy.permits(confusion)
        counts["conformal"] = sendable_rows(counts["conformal"], context.min_images, by_class)
        return {"histograms": counts}

    def _counts(self, probe: Probe, channels: Payload, splits: list[Examples]) -> Channel:
        context, guard = self.context, Guard.of(self.context.config, channels)
        has_labels = Need.LABELS in context.config.task_options.meets()
        counts = no_counts(len(context.request.classes) * has_labels)
        for images in splits:
            read = probe.read_labelled(context.task, context.as_inputs(images))
            add_into(counts, calibration_counts(guard, *read))
        return counts
