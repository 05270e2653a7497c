"""The coordinate-wise trimmed mean (Yin et al., 2018)."""

from torch import Tensor

from fedwild.methods.trimmed_mean import TrimmedMeanOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.ranking import TrimByRank


class TrimmedMean(TrimByRank):
    """Drops a fixed share at each end."""

    def __init__(self, options: TrimmedMeanOptions) -> None:
        super().__init__()
        self._trim = options.trim

    def dropped(self, counts: Tensor) -> Tensor:
        return (counts.double() * self._trim + 1e-9).long()


def stages(options: TrimmedMeanOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [TrimmedMean(options)]
