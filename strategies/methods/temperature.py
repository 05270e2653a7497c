"""Picks the temperature from the sites' summed validation losses."""

from fedwild.messages.protocol import Participant
from fedwild.methods.temperature import TemperatureOptions
from fedwild.model_spec import ModelSpec
from fedwild.trust.calibration import no_losses, temperature_channels
from fedwild.trust.guard import add_to_guard
from strategies.contracts import Ask, Federation, Query, Release, Stage


class Temperature(Stage):
    """Gives the same temperature as pooling the validation images would."""

    def release(self, federation: Federation, release: Release) -> None:
        sums = federation.total(*_ask(federation, release)).sums["temperature_losses"]
        channels = temperature_channels(sums, federation.warn, left_out=len(release.left_out) > 1)
        add_to_guard(release.guard, channels, release.weights)

    def release_asks(self, federation: Federation, release: Release) -> list[Ask]:
        return [_ask(federation, release)]


def _ask(federation: Federation, release: Release) -> tuple[Query, list[Participant]]:
    query = Query("temperature.fit", {"temperature_losses": no_losses()}, release.to_calibrate)
    return query, release.calibrators(federation.full_model_members())


def stages(options: TemperatureOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Temperature()]
