"""FedAvgM's options."""

from pydantic import Field

from fedwild.methods import ServerOptimiserOptions


class FedAvgMOptions(ServerOptimiserOptions):
    """Adds momentum at the server."""

    source = "Hsu et al., Measuring the Effects of Non-Identical Data Distribution, 2019"
    neutral = {"momentum": 0}

    momentum: float = Field(default=0.7, ge=0, lt=1, description="The share of the last step kept.")
    lr: float = Field(default=1.0, gt=0, description="The server's learning rate.")
