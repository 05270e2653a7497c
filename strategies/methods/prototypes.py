"""Sets the head's centres to the classes' pooled mean latents."""

from collections.abc import Sequence

import torch

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.prototypes import STEP, PrototypesOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.sketches import empty_sums, group_means
from models.heads import PrototypeHead
from strategies.contracts import Federation, Query, RoundResult, Stage


class PooledCentres(Stage):
    """A class of which no site sends a mean keeps the centre that training gave it."""

    def __init__(self, head: str, template: Channel) -> None:
        super().__init__()
        self._centres = f"{head}.centres"
        self._template = self._latest = template

    def sums(self) -> Payload:
        return {"class_sums": self._template}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        self._latest = result.sums["class_sums"]
        return {}

    def revise(self, weights: Channel) -> Channel:
        means, known = group_means(self._latest)
        centres = torch.where(known[:, None], means.float(), weights[self._centres])
        return weights | {self._centres: centres}

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        query = Query(STEP, expect=self.sums(), send=Query.to_all({"weights": weights}))
        total = federation.total(query, federation.full_model_members())
        self._latest = total.sums["class_sums"]
        return self.revise(weights)


def stages(options: PrototypesOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    model = model_spec.skeleton()
    head = next(name for name, each in model.named_modules() if isinstance(each, PrototypeHead))
    return [PooledCentres(head, empty_sums(model_spec.classes, model.latent_size))]
