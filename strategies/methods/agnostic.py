"""Agnostic federated learning (Mohri et al., 2019): projected ascent on the sites' weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Payload
from fedwild.methods.agnostic import AgnosticOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import RoundResult, Stage
from strategies.methods.group_dro import loss_template, reported_loss
from strategies.site_weights import SiteWeights


class WorstMixtureWeights(SiteWeights):
    """A round's losses weigh the next round."""

    def __init__(self, options: AgnosticOptions) -> None:
        super().__init__(options)
        self._options = options

    def reports(self) -> Payload:
        return loss_template()

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        cap, weights = self._options.max_loss, self.among(sites)
        losses = {site.name: reported_loss(result.reports[site.name], cap) for site in sites}
        step = self._options.step_size * weights.new_tensor(list(losses.values()))
        self.redivide(sites, onto_simplex(weights + step))
        return {"group_losses": losses}


def onto_simplex(point: Tensor) -> Tensor:
    """Return the nearest vector whose entries are not negative and sum to 1."""
    ranked = point.sort(descending=True).values
    offsets = (ranked.cumsum(0) - 1) / torch.arange(1, len(point) + 1)
    return (point - offsets[ranked > offsets][-1]).clamp_min(0)


def stages(options: AgnosticOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [WorstMixtureWeights(options)]
