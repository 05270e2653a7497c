"""Packs the model, and unpacks the sites' changes to it."""

from collections.abc import Callable

from fedwild.blueprint import Blueprint
from fedwild.methods.quantise import Card
from fedwild.payload import Channel
from fedwild.quantisation import is_quantised, quantised, restored
from fedwild.screening import screen_channel
from strategies.contracts import Stage
from strategies.slots import Carry


class EightBits(Carry):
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


def stages(options: Card, blueprint: Blueprint, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [EightBits()]
