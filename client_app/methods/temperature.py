"""Sums the finished model's validation losses at each temperature."""

from collections.abc import Callable

from client_app.context import ClientMethod
from client_app.methods.closed_form import left_out
from fedwild.data.contract import Examples
from fedwild.messages.protocol import LEFT_OUT
from fedwild.messages.wire import Channel, Payload, add_into
from fedwild.methods.temperature import TemperatureOptions
from fedwild.trust.calibration import grid_losses, no_losses, temperature_channels
from fedwild.trust.readings import Probe


class TemperatureClient(ClientMethod[TemperatureOptions]):
    """Leaves the calibration images alone: a fit to them would void the sets' guarantee."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"temperature.fit": self._fit}

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        warn = self.context.site.warn
        return temperature_channels(self._losses(probe, self.context.all_images("val")), warn)

    def _fit(self) -> Payload:
        context = self.context
        splits = [] if context.lends_validation else [context.images("val")]
        unseen, losses = [(context.model(), images) for images in splits], no_losses()
        for model, images in left_out(context) if LEFT_OUT in context.inbox else unseen:
            add_into(losses, self._losses(Probe(model), images))
        return {"temperature_losses": losses}

    def _losses(self, probe: Probe, images: Examples) -> Channel:
        reading, labels = probe.read_labelled(self.context.task, self.context.as_inputs(images))
        return grid_losses(reading.draws, labels)
