"""The server sides of methods. A module defines `stages(options, model_spec, seed)`."""

from importlib import import_module

from fedwild.model_spec import ModelSpec

from fedwild.config.schema import Config
from fedwild.discovery import part_names
from strategies.contracts import Stage
from strategies.encoder_delivery import EncoderDelivery


def stages_of(config: Config, model_spec: ModelSpec) -> list[Stage]:
    """Return the stages of the run's methods, in their order."""
    with_server_half = part_names(__name__)
    encoder = config.model.frozen_encoder
    delivery: list[Stage] = [EncoderDelivery(encoder)] if encoder else []
    module_name = [
        (import_module(f"{__name__}.{method.module_name()}"), method)
        for method in config.methods.values()
        if method.module_name() in with_server_half
    ]
    own = [
        stage
        for half, method in module_name
        for stage in half.stages(method, model_spec, config.seed)
    ]
    return delivery + own
