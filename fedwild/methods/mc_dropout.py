"""Options for Monte Carlo dropout."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need

if TYPE_CHECKING:
    from models.network import Network


class MCDropoutOptions(MethodOptions):
    """Trains with dropout on the latents, and predicts from several passes that keep it."""

    task_needs = (Need.LABELS,)
    source = "Gal and Ghahramani, Dropout as a Bayesian Approximation, ICML 2016"
    order = 65  # After the methods that replace the head, which it wraps.
    neutral = {"rate": 0}

    rate: float = Field(default=0.3, ge=0, lt=1, description="The share of latents dropped.")
    passes: int = Field(default=20, ge=2, le=1000, description="Passes for each prediction.")

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Put dropout before the model's head."""
        from models.heads import DropoutHead

        model = inner()
        if self.rate:
            model.head = DropoutHead(model.head, model.latent_size, self.rate, self.passes)
        return model
