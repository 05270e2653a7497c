"""What the server does in a round, and in what order. Without one, the sites just train.

A module has the name of a method that provides `Trait.ORDERS_ROUND`, and defines
`take_round(options, round)`.
"""

from collections.abc import Callable
from functools import partial

from fedwild.config.schema import Config
from fedwild.discovery import load_part
from fedwild.methods import Trait
from fedwild.plugins.contracts import Round


def workflow_of(config: Config) -> Callable[[Round], None]:
    """Return what takes the run through one round."""
    for name in config.providers(Trait.ORDERS_ROUND):
        method = config.methods[name]
        return partial(load_part(__name__, method.module_name(), "workflow").take_round, method)
    return lambda current: current.train_sites()
