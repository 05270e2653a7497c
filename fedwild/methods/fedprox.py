"""FedProx's options."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Trait


class FedProxOptions(MethodOptions):
    """Keeps each site's weights near the global ones."""

    source = "Li et al., Federated Optimization in Heterogeneous Networks, MLSys 2020"
    neutral = {"mu": 0}

    mu: float = Field(
        default=0.1, ge=0, description="The penalty is mu/2 times the squared distance."
    )

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.TRAINS_PRIVATELY: "its penalty is no image's gradient, and would be dropped"}
