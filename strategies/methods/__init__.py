"""What methods do at the server. A module defines `stages(options, model_spec, seed)`."""

from importlib import import_module

from fedwild.config.schema import Config
from fedwild.discovery import part_names
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.encoder_delivery import EncoderDelivery


def stages_of(config: Config, model_spec: ModelSpec) -> list[Stage]:
    """Return the stages of the run's methods, in their order."""
    encoder = config.model.frozen_encoder
    stages: list[Stage] = [EncoderDelivery(encoder)] if encoder else []
    for method in config.methods.values():
        if (name := method.module_name()) in part_names(__name__):
            stages += import_module(f"{__name__}.{name}").stages(method, model_spec, config.seed)
    return stages
