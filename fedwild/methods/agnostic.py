"""Options for agnostic federated learning."""

from pydantic import Field

from fedwild.methods import LossWeighingOptions


class AgnosticOptions(LossWeighingOptions):
    """Moves weight towards the mixture of sites that the global model serves worst.

    The weights take a step along the losses, and are projected back onto the simplex. The
    guarantee is for mixtures of the training sites, not for a new one.
    """

    source = "Mohri et al., Agnostic Federated Learning, ICML 2019"

    step_size: float = Field(default=0.1, ge=0, description="How fast weight follows loss.")
