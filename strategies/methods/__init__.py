"""The server halves of methods. A module defines `stages(options, blueprint, seed)`."""

from importlib import import_module

from fedwild.blueprint import Blueprint
from fedwild.config.schema import Config
from fedwild.discovery import part_names
from strategies.contracts import Stage


def stages_of(config: Config, blueprint: Blueprint) -> list[Stage]:
    """Return the stages of the run's methods, in their order."""
    with_server_half = part_names(__name__)
    return [
        stage
        for name, options in config.methods.items()
        if name in with_server_half
        for stage in import_module(f"{__name__}.{name}").stages(options, blueprint, config.seed)
    ]
