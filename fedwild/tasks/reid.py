"""Re-identification: each of a site's images searches the others for its person."""

import torch
from torch import Tensor

from fedwild.payload import Channel, add_into, scalars
from fedwild.tasks.contract import Metrics, ratio
from fedwild.tasks.identity import Identity, build_model

__all__ = ["TASK", "build_model"]

RANKS = (1, 5)
ROWS_AT_ONCE = 256
UNKNOWN_CAMERA = 0


class Retrieval(Identity):
    """As in Market-1501, the same person in the same camera is neither a hit nor a miss."""

    @property
    def headline(self) -> str:
        return "rank1"

    def empty_metric_state(self) -> Channel:
        return scalars(images=0, searches=0, precision=0, **{f"rank{rank}": 0 for rank in RANKS})

    def compare(self, embeddings: Tensor, people: Tensor, cameras: Tensor) -> Channel:
        metric_state, everyone = self.empty_metric_state(), torch.arange(len(people))
        for rows in everyone.split(ROWS_AT_ONCE):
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


TASK = Retrieval
