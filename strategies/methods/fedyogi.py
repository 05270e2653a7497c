"""FedYogi (Reddi et al., 2021)."""

from torch import Tensor

from fedwild.methods.fedyogi import FedYogiOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.optimisers import Adaptive


class Yogi(Adaptive):
    """The mean square moves by a share of the latest square, not of the gap to it."""

    def square_change(self, kept: Tensor, latest: Tensor) -> Tensor:
        return latest * (latest - kept).sign()


def stages(options: FedYogiOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Yogi(options)]
