"""Tests the images that the site has gained since the model was released."""

from collections.abc import Callable
from typing import cast

from client_app.context import ClientMethod
from fedwild.data.domain import Site
from fedwild.errors import Refusal
from fedwild.messages.wire import Payload, scalars, stamp_of
from fedwild.methods.drift import STEP, DriftOptions
from fedwild.monitoring.cases import Cases, portions_of, whole_sources
from fedwild.monitoring.monitor import SMALLEST_REFERENCE, Model, Monitor, model_of
from fedwild.monitoring.state import MonitorFile


class DriftClient(ClientMethod[DriftOptions]):
    """Only alarms and numbers of windows leave. The tests and their figures stay."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._check}

    def _check(self) -> Payload:
        context = self.context
        file = MonitorFile(context.site.policy.state, stamp_of(context.inbox["weights"]))
        model, site = model_of(context.model(), context.task), cast(Site, context.site.data)
        with file.locked():
            if monitor := file.load():
                monitor.observe(Cases.of(portions_of([site]), context.request.classes), model)
            else:
                monitor = self._begin(site, model)
            file.save(monitor)
        if "sites" not in context.request.arguments:
            context.forget_run()  # A check is a run of its own, and this is its last step.
        return {
            "drift_alarms": scalars(input=monitor.input_shift, concept=monitor.concept_drift),
            "drift_windows": scalars(input=monitor.inputs.windows, concept=monitor.concept.windows),
        }

    def _begin(self, site: Site, model: Model) -> Monitor:
        """Only at the release does the site know which of its images the model has not seen."""
        request = self.context.request
        if "sites" not in request.arguments:
            raise Refusal("It has no reference for this model.")
        reference = Cases.of(portions_of([site], ["test"]), request.classes)
        if len(reference.independent()) < SMALLEST_REFERENCE:
            raise Refusal(
                f"It has fewer than {SMALLEST_REFERENCE} independent test images, and so no "
                "reference for drift. Raise data.test_share."
            )
        return Monitor.begin(
            reference,
            Cases.of(whole_sources([site]), request.classes),
            model,
            false_alarms=self.options.false_alarms / max(1, int(request.arguments["sites"])),
            window=self.options.window,
            origin="the site's test split",
        )
