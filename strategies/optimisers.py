"""Server optimisers: they step the parameters, and average running statistics plainly."""

import torch
from torch import Tensor

from fedwild.messages.updates import RUNNING_STATISTICS
from fedwild.messages.wire import Channel, scalars
from fedwild.methods import AdaptiveOptions
from strategies.aggregation import Optimise
from strategies.contracts import Federation


class ServerOptimiser(Optimise):
    """Keeps tensors for each parameter, which start at zero."""

    def before_round(self, federation: Federation) -> None:
        config = federation.config
        if any(
            method.restarts_optimiser(config, federation.round)
            for method in config.methods.values()
        ):
            self.state.clear()

    def apply(self, base: Channel, change: Channel) -> Channel:
        self.state["clock"] = scalars(steps=self.steps + 1)
        steps = {
            name: each if name.endswith(RUNNING_STATISTICS) else self.step(name, each)
            for name, each in change.items()
        }
        return super().apply(base, steps)

    @property
    def steps(self) -> float:
        """How many changes have been applied, the current one included."""
        return float(self.state.get("clock", {}).get("steps", 0))

    def step(self, name: str, change: Tensor) -> Tensor:
        """Return what to add to a parameter."""
        raise NotImplementedError

    def kept(self, kind: str, name: str, like: Tensor) -> Tensor:
        """Return one of a parameter's tensors, to be changed in place."""
        return self.state.setdefault(kind, {}).setdefault(name, torch.zeros_like(like))


class Adaptive(ServerOptimiser):
    """Adam, whose rule for the mean square a subclass may change."""

    def __init__(self, options: AdaptiveOptions) -> None:
        super().__init__()
        self.options = options

    def step(self, name: str, change: Tensor) -> Tensor:
        options = self.options
        mean = self.kept("mean", name, change).lerp_(change, 1 - options.beta1)
        square = self.kept("square", name, change)
        square += (1 - options.beta2) * self.square_change(square, change.square())
        size = (square / (1 - options.beta2**self.steps)).sqrt()
        step: Tensor = options.lr * mean / (1 - options.beta1**self.steps) / (size + options.tau)
        return step

    def square_change(self, kept: Tensor, latest: Tensor) -> Tensor:
        """Return the direction in which the mean square moves."""
        return latest - kept
