"""Options for Monte Carlo dropout."""

from pydantic import Field

from fedwild.methods import MethodOptions
from fedwild.tasks.cards import Need


class MCDropoutOptions(MethodOptions):
    """Trains with dropout on the latents, and predicts from several passes that keep it."""

    task_needs = (Need.LABELS,)
    source = "Gal and Ghahramani, Dropout as a Bayesian Approximation, ICML 2016"
    order = 65  # After the methods that replace the head, which it wraps.
    neutral = {"rate": 0}

    rate: float = Field(default=0.3, ge=0, lt=1, description="The share of latents dropped.")
    passes: int = Field(default=20, ge=2, le=1000, description="Passes for each prediction.")
