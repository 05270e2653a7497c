"""Server momentum (Hsu et al., 2019)."""

from torch import Tensor

from fedwild.methods.fedavgm import FedAvgMOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.optimisers import ServerOptimiser


class Momentum(ServerOptimiser):
    """Heavy-ball momentum, without dampening."""

    def __init__(self, options: FedAvgMOptions) -> None:
        super().__init__()
        self._options = options

    def step(self, name: str, change: Tensor) -> Tensor:
        velocity = self.kept("velocity", name, change).mul_(self._options.momentum).add_(change)
        return self._options.lr * velocity


def stages(options: FedAvgMOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Momentum(options)]
