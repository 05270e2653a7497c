"""FedAdam (Reddi et al., 2021)."""

from fedwild.methods.fedadam import FedAdamOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.optimisers import Adaptive


class Adam(Adaptive):
    """The mean square is an exponential average."""


def stages(options: FedAdamOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Adam(options)]
