"""Features for any later use, judged by whether an image's neighbours share its class."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.data.contract import Examples
from fedwild.messages.wire import Channel, scalars
from fedwild.tasks.classes.options import RepresentationOptions
from fedwild.training.task import Batch, Metrics, Predictions, Task, ratio
from models.network import Forward, Network, Parts
from models.vector_network import VectorNetwork

ROWS_AT_ONCE = 512
VOTE_TEMPERATURE = 0.1


class Representation(Task[RepresentationOptions]):
    """Each image of a site's split is classified by the others, so that no feature leaves."""

    @staticmethod
    def build_model(
        options: RepresentationOptions, name: str, parts: Parts, classes: int
    ) -> Network:
        """Return a backbone and a neck."""
        return VectorNetwork(parts, None)

    @property
    def headline(self) -> str:
        return "knn_accuracy"

    def collate(self, examples: Examples, indices: Tensor, device: torch.device) -> Batch:
        images, labels, _ = super().collate(examples, indices, device)
        return Batch(images, torch.zeros_like(labels), {"class": labels})

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        return forward.latents.new_zeros(len(forward.latents))

    def predict(self, model: Network, forward: Forward) -> Predictions:
        return {"embedding": functional.normalize(forward.features)}

    def empty_metric_state(self) -> Channel:
        return scalars(images=0, right=0)

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        parts = [(each["embedding"], batch.annotations["class"]) for each, batch in scored]
        if sum(len(labels) for _, labels in parts) < 2:
            return self.empty_metric_state()
        points, labels = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
        votes = neighbours_votes(points, labels, self.options.neighbours)
        return scalars(images=len(labels), right=int((votes == labels).sum()))

    def metrics(self, metric_state: Channel) -> Metrics:
        return {self.headline: ratio(metric_state["right"], metric_state["images"])}


def neighbours_votes(points: Tensor, labels: Tensor, neighbours: int) -> Tensor:
    """Return the class that each unit vector's nearest others vote for, the nearer the louder."""
    votes = []
    for rows in torch.arange(len(points)).split(ROWS_AT_ONCE):
        likeness = points[rows] @ points.T
        likeness[torch.arange(len(rows)), rows] = -torch.inf
        nearest, others = likeness.topk(min(neighbours, len(points) - 1), dim=1)
        voices = functional.one_hot(labels[others]) * (nearest / VOTE_TEMPERATURE).exp()[..., None]
        votes.append(voices.sum(dim=1).argmax(dim=1))
    return torch.cat(votes)
