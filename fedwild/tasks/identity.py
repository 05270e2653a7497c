"""What face recognition and re-identification share: the embedding, its loss, and a site's head."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.data.contract import Examples
from fedwild.families.identity import IdentityOptions
from fedwild.payload import Channel, scalars
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Predictions, Task
from fedwild.training.inference import forwards
from models.embedder import Embedder
from models.network import Forward, Network, Parts


def build_model(options: IdentityOptions, name: str, parts: Parts, classes: int) -> Network:
    """Return a model that has no layer for any person."""
    return Embedder(parts)


@dataclass(frozen=True)
class Head:
    """A direction for each of a site's people."""

    people: Tensor
    """Their numbers, sorted."""
    centres: nn.Parameter

    @classmethod
    def of(cls, embeddings: Tensor, people: Tensor) -> Self:
        """Return the head that points at each person's mean embedding."""
        known, rows = people.unique(return_inverse=True)
        sums = embeddings.new_zeros(len(known), *embeddings.shape[1:]).index_add(
            0, rows, embeddings
        )
        return cls(known, nn.Parameter(functional.normalize(sums, dim=-1)))


@dataclass(frozen=True)
class Identity(Task[IdentityOptions]):
    """CosFace's loss (Wang et al., 2018), on each stripe of the embedding.

    A site makes its head anew in each round, from the model that it received. So the head always
    fits the averaged model, is never stored, and has no way out.
    """

    head: Head | None = None

    def at_site(self, model: Network, examples: Examples) -> Self:
        answers = forwards(model, self, examples)
        parts = [(forward.outputs, people_in(batch)) for forward, batch in answers]
        return replace(self, head=Head.of(*map(torch.cat, zip(*parts, strict=True))))

    def own_parameters(self) -> list[nn.Parameter]:
        return [self.head.centres] if self.head else []

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        """Outside a site's training, the batch's own people make the head."""
        head = self.head or Head.of(forward.outputs.detach(), people_in(batch))
        rows = torch.searchsorted(head.people, people_in(batch))
        centres = functional.normalize(head.centres, dim=-1)
        cosines = torch.einsum("isd,psd->ips", forward.outputs, centres)  # image, person, stripe
        margins = self.options.margin * functional.one_hot(rows, len(centres))[:, :, None]
        logits, wanted = (
            self.options.scale * (cosines - margins),
            rows[:, None].expand_as(cosines[:, 0]),
        )
        return functional.cross_entropy(logits, wanted, reduction="none").mean(dim=1) / self._unit

    def predict(self, model: Network, forward: Forward) -> Predictions:
        return {"embedding": functional.normalize(forward.outputs.flatten(1))}

    @property
    def _unit(self) -> float:
        """Keeps the loss of a new model near 4, below the cap on what DRO hears of it."""
        return max(1.0, self.options.scale * self.options.margin / 3)

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        parts = [(each["embedding"], batch.annotations["identity"]) for each, batch in scored]
        if not parts:
            return self.empty_metric_state()
        embeddings, identities = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
        return self.compare(embeddings, *identities.T) | scalars(images=len(embeddings))

    def compare(self, embeddings: Tensor, people: Tensor, cameras: Tensor) -> Channel:
        """Return the metric state of a site's images against one another. No embedding may leave."""
        raise NotImplementedError


def people_in(batch: Batch) -> Tensor:
    """Return the number of each image's person."""
    return batch.annotations["identity"][:, 0].contiguous()
