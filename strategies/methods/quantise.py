"""Packs the model, and unpacks the sites' changes to it."""

from collections.abc import Callable

from fedwild.messages.quantisation import is_quantised, quantised, restored
from fedwild.messages.wire import Channel, screen_channel
from fedwild.methods.quantise import QuantiseOptions
from fedwild.model_spec import ModelSpec
from strategies.aggregation import Codec
from strategies.contracts import Stage


class EightBits(Codec):
    """A change is added to the exact weights, and not to the rounded ones that it began from."""

    def pack(self, weights: Channel) -> Channel:
        return quantised(weights)

    def unpack(self, sent: Callable[[], Channel], received: Channel) -> Channel:
        exact = sent()
        screen_channel("weights", received, quantised(exact))
        return {
            name: exact[name] + each if is_quantised(name, received) else each
            for name, each in restored(received).items()
        }


def stages(options: QuantiseOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [EightBits()]
