"""Picks the temperature from the sites' summed validation losses."""

from fedwild.methods.temperature import TemperatureOptions
from fedwild.model_spec import ModelSpec
from fedwild.trust.calibration import no_losses, temperature_channels
from fedwild.trust.guard import add_to_guard
from strategies.contracts import Federation, Query, Release, Stage


class Temperature(Stage):
    """Gives the same temperature as pooling the validation images would."""

    def release(self, federation: Federation, release: Release) -> None:
        query = Query(
            "temperature.fit",
            expect={"temperature_losses": no_losses()},
            send=release.to_calibrate,
        )
        sites = release.calibrators(federation.full_model_members())
        sums = federation.total(query, sites).sums["temperature_losses"]
        channels = temperature_channels(sums, federation.warn, left_out=len(release.left_out) > 1)
        add_to_guard(release.guard, channels, release.weights)


def stages(options: TemperatureOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Temperature()]
