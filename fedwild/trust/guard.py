"""A model's detectors and thresholds, applied to its answers."""

import torch
from torch import Tensor

from fedwild.payload import Channel, Payload, scalars
from fedwild.trust.gaussians import nearest_class_distance
from models.score_network import ScoreNetwork, on_sphere

GUARD_CHANNELS = ("score_model", "gaussians", "thresholds")


class Guard:
    """Uses whichever of `GUARD_CHANNELS` a run fitted. A larger score means a stranger input."""

    def __init__(self, payload: Payload) -> None:
        self._channels = {name: payload[name] for name in GUARD_CHANNELS if name in payload}

    @property
    def detector(self) -> str:
        """The name of the score that decides what is flagged."""
        if "score_model" in self._channels:
            return "score_norm"
        return "mahalanobis" if "gaussians" in self._channels else "energy"

    @property
    def is_calibrated(self) -> bool:
        """Whether there are thresholds, without which nothing is flagged."""
        return "thresholds" in self._channels

    @torch.no_grad()
    def scores(self, latents: Tensor, logits: Tensor) -> dict[str, Tensor]:
        """Return every available score, by name."""
        scores = {}
        if weights := self._channels.get("score_model"):
            network = ScoreNetwork.loaded(weights)
            scores["score_norm"] = network(on_sphere(latents)).norm(dim=1).double()
        if gaussians := self._channels.get("gaussians"):
            scores["mahalanobis"] = nearest_class_distance(gaussians, latents)
        scores["energy"] = -logits.double().logsumexp(dim=1)
        scores["msp"] = 1 - probabilities(logits).amax(dim=1)
        return scores

    def ood_scores(self, latents: Tensor, logits: Tensor) -> Tensor:
        """Return the deciding detector's scores."""
        return self.scores(latents, logits)[self.detector]

    def flags(self, ood_scores: Tensor) -> Tensor:
        """Return FOOGD's IsOUT for each score."""
        return ood_scores > self._channels["thresholds"]["ood"]

    def prediction_sets(self, logits: Tensor) -> Tensor:
        """Return, for each example and class, whether the class is in the conformal set."""
        return 1 - probabilities(logits) <= self._channels["thresholds"]["conformal"]

    def tally(self, latents: Tensor, logits: Tensor, labels: Tensor) -> Channel:
        """Return additive counts of how the guard treats labelled examples."""
        if not self.is_calibrated:
            return empty_guard_tally()
        sets = self.prediction_sets(logits)
        return scalars(
            judged=len(labels),
            flagged=int(self.flags(self.ood_scores(latents, logits)).sum()),
            covered=int(sets.gather(1, labels[:, None]).sum()),
            set_sizes=int(sets.sum()),
        )


def empty_guard_tally() -> Channel:
    """Return the counts for no examples."""
    return scalars(judged=0, flagged=0, covered=0, set_sizes=0)


def guard_metrics(tally: Channel) -> dict[str, float | None]:
    """Return the share flagged, the coverage and the mean set size; None if nothing was judged."""
    sources = {"flagged": "flagged", "coverage": "covered", "set_size": "set_sizes"}
    judged = float(tally["judged"])
    return {name: float(tally[key]) / judged if judged else None for name, key in sources.items()}


def probabilities(logits: Tensor) -> Tensor:
    """Return class probabilities in float64, where confident answers still differ."""
    return logits.double().softmax(dim=1)
