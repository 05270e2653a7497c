"""Learns an embedding of people, and judges it by verification or by retrieval.

The plan solves the embedding in one exchange, by `whitening`. If you ask for rounds, a site makes
an identity head in each from the mean embeddings of its people, and trains it with CosFace's
margin. The head is never stored, and never leaves the site.

People are compared within a site only, since no embedding leaves it. A search is therefore easier
among more, smaller sites. Faces' angles are counted in 4,096 bins. Verification accuracy is the
mean over same and different pairs, at the threshold where both errors are equally common.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.data.contract import Examples
from fedwild.messages.wire import Channel, add_into, scalars
from fedwild.tasks.identities.options import IdentityOptions
from fedwild.training.task import Batch, Metrics, Predictions, Task, forwards, ratio, zeros
from models.embedder import Embedder, WhitenedEmbedder
from models.network import Forward, Network, Parts

BINS = 4096
"""Of the angle between two embeddings, which resolves near-equal ones where the cosine does not."""
FALSE_ACCEPTS = {"tar_at_far_1e-2": 1e-2, "tar_at_far_1e-3": 1e-3}
ROWS_AT_ONCE = 512

SEARCHES_AT_ONCE = 256
RANKS = (1, 5)
UNKNOWN_CAMERA = 0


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
        sums = embeddings.new_zeros(len(known), *embeddings.shape[1:])
        sums = sums.index_add(0, rows, embeddings)
        return cls(known, nn.Parameter(functional.normalize(sums, dim=-1)))


@dataclass(frozen=True)
class Identity(Task[IdentityOptions]):
    """CosFace's loss (Wang et al., 2018), on each stripe of the embedding.

    A site makes its head anew in each round, from the model that it received. So the head always
    fits the averaged model, is never stored, and has no way out.
    """

    head: Head | None = None

    @staticmethod
    def build_model(options: IdentityOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return a model that has no layer for any person."""
        return Embedder(parts) if parts.neck else WhitenedEmbedder(parts)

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
        logits = self.options.scale * (cosines - margins)
        wanted = rows[:, None].expand_as(cosines[:, 0])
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
        """Compare a site's images with one another. No embedding may leave."""
        raise NotImplementedError


def people_in(batch: Batch) -> Tensor:
    """Return the number of each image's person."""
    return batch.annotations["identity"][:, 0].contiguous()


class Verification(Identity):
    """Its metric state is two histograms of angles: of pairs of one person, and of two."""

    @property
    def headline(self) -> str:
        return "verification_accuracy"

    def empty_metric_state(self) -> Channel:
        return scalars(images=0) | {"same": zeros(BINS), "different": zeros(BINS)}

    def compare(self, embeddings: Tensor, people: Tensor, cameras: Tensor) -> Channel:
        metric_state, everyone = self.empty_metric_state(), torch.arange(len(people))
        for rows in everyone.split(ROWS_AT_ONCE):
            angles = (embeddings[rows] @ embeddings.T).nan_to_num().clamp(-1, 1).acos()
            bins = (angles / torch.pi * BINS).long().clamp_max(BINS - 1)
            is_pair, is_same = rows[:, None] < everyone, people[rows, None] == people
            metric_state["same"] += torch.bincount(bins[is_pair & is_same], minlength=BINS)
            metric_state["different"] += torch.bincount(bins[is_pair & ~is_same], minlength=BINS)
        return metric_state

    def metrics(self, metric_state: Channel) -> Metrics:
        same, different = metric_state["same"], metric_state["different"]
        metrics: Metrics = dict.fromkeys([self.headline, *FALSE_ACCEPTS, "threshold"])
        if not (same.sum() and different.sum()):
            return metrics
        accepted, false = (each.cumsum(dim=0) / each.sum() for each in (same, different))
        # Where both kinds of error are equally common, which is no threshold fitted to the score.
        even = int((accepted + false - 1).abs().argmin())
        metrics[self.headline] = float(accepted[even] + 1 - false[even]) / 2
        metrics["threshold"] = float(torch.tensor((even + 1) / BINS * torch.pi).cos())
        for name, rate in FALSE_ACCEPTS.items():
            if different.sum() * rate >= 1:
                metrics[name] = float((accepted * (false <= rate)).max())
        return metrics


class Retrieval(Identity):
    """As in Market-1501, the same person in the same camera is neither a hit nor a miss."""

    @property
    def headline(self) -> str:
        return "rank1"

    def empty_metric_state(self) -> Channel:
        return scalars(images=0, searches=0, precision=0, **{f"rank{rank}": 0 for rank in RANKS})

    def compare(self, embeddings: Tensor, people: Tensor, cameras: Tensor) -> Channel:
        metric_state, everyone = self.empty_metric_state(), torch.arange(len(people))
        for rows in everyone.split(SEARCHES_AT_ONCE):
            is_same = people[rows, None] == people
            same_camera = (cameras[rows, None] == cameras) & (cameras != UNKNOWN_CAMERA)
            is_skipped = (rows[:, None] == everyone) | (is_same & same_camera)
            likeness = (embeddings[rows] @ embeddings.T).masked_fill(is_skipped, -torch.inf)
            order = likeness.argsort(dim=1, descending=True, stable=True)
            add_into(metric_state, _searches((is_same & ~is_skipped).gather(1, order)))
        return metric_state

    def metrics(self, metric_state: Channel) -> Metrics:
        ranks = {
            f"rank{rank}": ratio(metric_state[f"rank{rank}"], metric_state["searches"])
            for rank in RANKS
        }
        return ranks | {"map": ratio(metric_state["precision"], metric_state["searches"])}


def _searches(is_hit: Tensor) -> Channel:
    """Return the sums over ranked lists, without those in which there is nothing to find."""
    is_hit = is_hit[is_hit.any(dim=1)]
    precisions = is_hit.cumsum(dim=1).double() / torch.arange(1, is_hit.shape[1] + 1)
    return scalars(
        searches=len(is_hit),
        precision=float(((precisions * is_hit).sum(dim=1) / is_hit.sum(dim=1)).sum()),
        **{f"rank{rank}": int(is_hit[:, :rank].any(dim=1).sum()) for rank in RANKS},
    )
