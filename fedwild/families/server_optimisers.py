"""What the options of the server's optimisers have in common."""

from pydantic import Field

from fedwild.methods import MethodOptions, Trait


class ServerOptimiserOptions(MethodOptions):
    """Treats the sites' mean change as a gradient."""

    needs_whole_step = False

    def provides(self) -> set[Trait]:
        return {Trait.OPTIMISES_AT_SERVER}


class AdaptiveOptions(ServerOptimiserOptions):
    """Scales each weight's step by the size of its past changes."""

    source = "Reddi et al., Adaptive Federated Optimization, ICLR 2021; with Adam's bias correction"
    # With a tau that dwarfs every change, the step is lr/tau times the change.
    neutral = {"beta1": 0, "lr": 1e15, "tau": 1e15}

    lr: float = Field(default=0.01, gt=0, description="The server's learning rate.")
    beta1: float = Field(default=0.9, ge=0, lt=1, description="The decay of the changes' mean.")
    beta2: float = Field(default=0.99, ge=0, lt=1, description="The decay of their mean square.")
    tau: float = Field(
        default=1e-3, gt=0, description="Added to the divisor. Larger is less adaptive."
    )
