"""The client halves of methods. A module defines `Part`, a subclass of `SitePart`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from client_app.visit import Visit
from fedwild.discovery import part_names
from fedwild.methods import MethodCard
from fedwild.payload import Payload
from fedwild.privacy.accounting import Mechanism
from fedwild.training.trainer import Hooks, Stepper

CardType = TypeVar("CardType", bound=MethodCard)


class Cost(NamedTuple):
    """A DP release within a reply."""

    mechanism: Mechanism
    channels: tuple[str, ...]
    """The channels that it makes differentially private."""


class SitePart(Hooks, Generic[CardType]):
    """A method at a site, for one request: training hooks, steps of its own, and protection."""

    def __init__(self, options: CardType, visit: Visit) -> None:
        self.options = options
        self.visit = visit

    def steps(self) -> dict[str, Callable[[], Payload]]:
        """Return the answers to steps that the method's server half asks for."""
        return {}

    def stepper(self) -> Stepper | None:
        """Return a replacement for the training step."""
        return None

    def cost(self) -> Cost | None:
        """Return what the method will charge for this reply, before the reply is made."""
        return None

    def protect(self, reply: Payload) -> Payload:
        """Return the reply with noise added. A retry resends the result."""
        return reply

    def conceal(self, reply: Payload) -> tuple[Payload, set[str]]:
        """Return the reply as it is to travel, and the names of the channels now masked."""
        return reply, set()


def parts_of(visit: Visit) -> list[SitePart[Any]]:
    """Return the client halves of the run's methods, in their order."""
    with_client_half = part_names(__name__)
    return [
        import_module(f"{__name__}.{name}").Part(options, visit)
        for name, options in visit.config.methods.items()
        if name in with_client_half
    ]
