"""The server halves of methods. A module defines `stages(options, blueprint, seed)`."""

from importlib import import_module

from fedwild.blueprint import Blueprint
from fedwild.config.schema import Config
from fedwild.discovery import part_names
from strategies.contracts import Stage
from strategies.encoder_delivery import EncoderDelivery


def stages_of(config: Config, blueprint: Blueprint) -> list[Stage]:
    """Return the stages of the run's methods, in their order."""
    with_server_half = part_names(__name__)
    encoder = config.model.frozen_encoder
    delivery: list[Stage] = [EncoderDelivery(encoder)] if encoder else []
    halves = [
        (import_module(f"{__name__}.{card.halves()}"), card)
        for card in config.methods.values()
        if card.halves() in with_server_half
    ]
    own = [stage for half, card in halves for stage in half.stages(card, blueprint, config.seed)]
    return delivery + own
