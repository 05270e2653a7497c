"""Generalization adjustment (Zhang et al., 2023): evens out the sites' generalization gaps."""

from collections.abc import Sequence

from torch import Tensor

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Payload, scalars
from fedwild.methods.generalization_adjustment import GeneralizationAdjustmentOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, RoundResult, Stage
from strategies.site_weights import SiteWeights


class GapWeights(SiteWeights):
    """Moves weight among the sites that reported a gap."""

    def __init__(self, options: GeneralizationAdjustmentOptions) -> None:
        super().__init__(options)
        self._first_step = self._step = options.step_size

    def before_round(self, federation: Federation) -> None:
        self._step = self._first_step * (1 - (federation.round - 1) / federation.config.rounds)

    def reports(self) -> Payload:
        return {"gap": scalars(loss=0)}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        if not (sites := [site for site in sites if "gap" in result.reports[site.name]]):
            return {}
        gaps = {site.name: float(result.reports[site.name]["gap"]["loss"]) for site in sites}
        weights = self.among(sites)
        self.redivide(sites, adjusted(weights, weights.new_tensor(list(gaps.values())), self._step))
        return {"gaps": gaps}


def adjusted(weights: Tensor, gaps: Tensor, step: float) -> Tensor:
    """Return the weights, which sum to 1, after one adjustment."""
    centred = gaps - gaps.mean()
    if not (largest := centred.abs().max()) > 1e-12:
        return weights
    moved = (weights + step * centred / (len(gaps) * largest)).clamp_min(0)
    return moved / moved.sum()


def stages(
    options: GeneralizationAdjustmentOptions, model_spec: ModelSpec, seed: int
) -> list[Stage]:
    """Return the method's stages."""
    return [GapWeights(options)]
