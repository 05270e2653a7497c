"""What methods do at a site. A module here has a method's name, and defines a `ClientMethod`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from client_app.context import SiteContext
from fedwild.config.schema import MethodOptions
from fedwild.discovery import classes_in, part_names
from fedwild.messages.wire import Channel, Payload
from fedwild.privacy.accounting import Mechanism
from fedwild.training.trainer import Hooks, Stepper, Trainer
from fedwild.trust.readings import Probe
from models.network import Network

OptionsType = TypeVar("OptionsType", bound=MethodOptions)


class Cost(NamedTuple):
    """A DP release within a reply."""

    mechanism: Mechanism
    channels: tuple[str, ...]
    """The channels that it makes differentially private."""


class ClientMethod(Hooks, Generic[OptionsType]):
    """A method at a site, for one request: training hooks, steps of its own, and protection."""

    def __init__(self, options: OptionsType, context: SiteContext) -> None:
        self.options = options
        self.context = context

    @cached_property
    def generator(self) -> torch.Generator:
        """The method's own randomness, for this site and round."""
        return self.context.generator(self.options.module_name())

    def steps(self) -> dict[str, Callable[[], Payload]]:
        """Return the answers to steps that the method at the server asks for."""
        return {}

    def train_instead(self) -> Payload | None:
        """Return the reply to `train`, if the method does not train the whole model here."""
        return None

    def adopt(self, weights: Channel) -> Channel:
        """Return the weights that the site goes on from, given those that it was sent."""
        return weights

    def withhold(self, trainer: Trainer, weights: Channel) -> Channel:
        """Return the trained weights as they are to leave, without what stays at the site."""
        return weights

    def personalise(self, model: Network) -> None:
        """Fit the finished model to the site's own training images."""

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        """Return the method's part of a personal model's guard, from the site's images alone."""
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


def client_methods(context: SiteContext) -> list[ClientMethod[Any]]:
    """Return the client sides of the run's methods, in their order."""
    with_client_half = part_names(__name__)
    return [
        classes_in(f"{__name__}.{options.module_name()}", ClientMethod)[-1](options, context)
        for options in context.config.methods.values()
        if options.module_name() in with_client_half
    ]
