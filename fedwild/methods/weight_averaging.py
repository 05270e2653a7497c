"""Options for averaging over rounds."""

import math

from pydantic import Field

from fedwild.config.schema import MethodOptions


class WeightAveragingOptions(MethodOptions):
    """Releases the mean of the last rounds' global models, which lies in a flatter minimum.

    It matters most with `train.schedule=constant`. Add `bn_recalibration` for a model with
    BatchNorm, whose statistics are otherwise averaged too.
    """

    source = "Izmailov et al., Averaging Weights Leads to Wider Optima, UAI 2018"
    # Before the methods that measure the finished model.
    needs_whole_step = False
    order = 52
    neutral = {"share": 0}

    share: float = Field(default=0.5, ge=0, le=1, description="The share of rounds averaged.")

    def first_round(self, rounds: int) -> int:
        """Return the first round whose model counts."""
        return rounds + 1 - max(1, math.ceil(self.share * rounds - 1e-9))
