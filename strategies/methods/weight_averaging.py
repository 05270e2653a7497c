"""Stochastic weight averaging (Izmailov et al., 2018), over rounds."""

from fedwild.messages.updates import floats
from fedwild.messages.wire import Channel, add_into, average_of, scalars
from fedwild.methods.weight_averaging import WeightAveragingOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Stage


class RoundAverage(Stage):
    """Training goes on from each round's own model, not from the average."""

    def __init__(self, options: WeightAveragingOptions) -> None:
        super().__init__()
        self._options = options

    def after_round(self, federation: Federation, weights: Channel) -> None:
        if federation.round >= self._options.first_round(federation.config.rounds):
            add_into(self.state.setdefault("total", {}), floats(weights) | scalars(count=1))

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        total = dict(self.state.get("total", {}))
        add_into(total, floats(weights) | scalars(count=1))
        return weights | average_of(total)


def stages(options: WeightAveragingOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [RoundAverage(options)]
