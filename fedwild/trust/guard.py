"""A model's detectors and thresholds. The same modules run at sites, in `predict` and in ONNX."""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from fedwild.config.schema import Config, Need
from fedwild.messages.wire import Channel, Payload, stamp_of
from fedwild.trust.decision import DECISION, Decision
from fedwild.trust.gaussians import NearestClass, all_depths
from fedwild.trust.readings import Probe, Reading, disagreement, log_probabilities, odds_against
from fedwild.trust.score_mixture import ScoreMixture
from models.network import Network
from models.score_network import ScoreNetwork, on_sphere

STAMPS = "stamps"


def add_to_guard(guard: Payload, channels: Payload, weights: Channel) -> None:
    """Add channels that were fitted to these weights."""
    stamps = {name: _stamp(weights) for name in channels}
    guard |= channels | {STAMPS: guard.get(STAMPS, {}) | stamps}


def fitted_elsewhere(guard: Payload, weights: Channel) -> list[str]:
    """Return the names of the guard's channels that were fitted to other weights."""
    stamp = _stamp(weights)
    return [name for name, each in guard.get(STAMPS, {}).items() if not each.equal(stamp)]


def _stamp(weights: Channel) -> Tensor:
    return torch.tensor(list(bytes.fromhex(stamp_of(weights))), dtype=torch.uint8)


PREFERRED_DETECTORS = {
    "mahalanobis": "gaussians",
    "latent_mahalanobis": "latent_gaussians",
    "score_norm": "score_model",
}
"""The best first, each with the channel that it needs. Energy needs none."""
EDGE_STEPS = range(-20, 29)
STEPS_FROM_MEDIAN_TO_THRESHOLD = 10


class Verdict(NamedTuple):
    """What a guarded model says of each image."""

    probabilities: Tensor
    variance: Tensor
    """Of each class's probability, over the model's draws."""
    epistemic: Tensor
    """The part of the entropy that comes from the draws' disagreement."""
    ood_score: Tensor
    prediction_set: Tensor
    """Whether each class is in it. An empty set says that no class is likely enough."""
    is_ood: Tensor
    is_covariate: Tensor
    """Flagged, but as a known kind of image in a new look, such as another site's."""
    needs_review: Tensor


class Guard(nn.Module):
    """Uses whichever channels a run fitted. A larger score means a stranger input."""

    def __init__(self, channels: Payload, detector: str = "auto", has_logits: bool = True) -> None:
        super().__init__()
        fitted = (name for name, channel in PREFERRED_DETECTORS.items() if channel in channels)
        unfitted = "energy" if has_logits else None
        self.detector = next(fitted, unfitted) if detector == "auto" else detector
        """The score that flags images. None if there is no score at all."""
        self.temperature = float(channels.get("temperature", {}).get("value", 1))
        thresholds = channels.get("thresholds", {})
        self.limits = {name: float(each) for name, each in thresholds.items() if not each.ndim}
        self.set_limits = nn.Buffer(thresholds.get("conformal", torch.tensor(math.inf)).float())
        """A threshold for each class or, in a guard of 0.1.0, one for all."""
        self.is_own = thresholds.get("is_own", torch.zeros(0)).bool().tolist()
        self.decision = Decision(channels.get(DECISION, {}))
        self.distance, self.latent_distance = (
            NearestClass(channels[name]) if name in channels else None
            for name in ("gaussians", "latent_gaussians")
        )
        weights = channels.get("score_model", {})
        self.mixture = ScoreMixture(weights) if "centres" in weights else None
        self.score_model = None
        if weights and self.mixture is None:
            self.score_model = ScoreNetwork.loaded(weights).requires_grad_(False)

    @classmethod
    def of(cls, config: Config, channels: Payload) -> Self:
        """Return the guard that decides by the run's choice of detector."""
        chosen = getattr(config.methods.get("calibration"), "detector", "auto")
        needed = PREFERRED_DETECTORS.get(chosen)
        # A site that runs only a narrow model is sent no channels.
        chosen = "auto" if needed and needed not in channels else chosen
        return cls(channels, chosen, has_logits=Need.LABELS in config.task_options.meets())

    @property
    def is_calibrated(self) -> bool:
        """Whether there are thresholds. Without them nothing is flagged, and nothing ruled out."""
        return bool(self.limits)

    @property
    def tells_shifts_apart(self) -> bool:
        """Whether `is_covariate` can ever be true."""
        return self.mixture is not None or self._decides_by_all_depths

    @property
    def _decides_by_all_depths(self) -> bool:
        return self.detector == "mahalanobis" and self.latent_distance is not None

    def scores(self, reading: Reading) -> dict[str, Tensor]:
        """Return every available score, by name."""
        latents, logits, _, spreads = reading
        scores, points = {}, all_depths(latents, spreads)
        if self.distance is not None:
            scores["mahalanobis"] = self.distance(points)
        if self.latent_distance is not None:
            scores["latent_mahalanobis"] = self.latent_distance(points[:, spreads.shape[1] :])
        if self.score_model is not None:
            scores["score_norm"] = self.score_model(on_sphere(latents)).norm(dim=1)
        if self.mixture is not None:
            scores["score_norm"] = self.mixture.score_norm(on_sphere(latents))
            if self.distance is None:
                scores["mahalanobis"] = self.mixture.log_distance(on_sphere(latents))
        if logits.shape[1]:
            scores["energy"] = -logits.logsumexp(dim=1)
            scores["msp"] = odds_against(logits.log_softmax(dim=1)).amin(dim=1)
        return scores

    def thresholded_scores(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """Return the score that flags an image, and the one that calls its shift semantic."""
        scores = self.scores(reading)
        if self.detector is None:
            return (unknown := reading.latents.new_full((len(reading.latents),), math.nan)), unknown
        semantic = "latent_mahalanobis" if self._decides_by_all_depths else self.detector
        return scores[self.detector], scores[semantic]

    def nonconformity(self, reading: Reading) -> Tensor:
        """Return, for each image and class, the score that prediction sets bound."""
        shares = log_probabilities(reading.draws, self.temperature)
        return odds_against(shares) if shares.shape[1] else shares

    def forward(self, reading: Reading) -> Verdict:
        ood_score, semantic_score = self.thresholded_scores(reading)
        is_ood = ood_score > self.limits.get("ood", math.inf)
        if self.mixture is None or self._decides_by_all_depths:
            is_of_known_kind = semantic_score <= self.limits.get("semantic", math.inf)
        else:
            is_of_known_kind = self.mixture.is_of_known_kind(on_sphere(reading.latents))
        sets = self.nonconformity(reading) <= self.set_limits
        return Verdict(
            log_probabilities(reading.draws, self.temperature).exp(),
            *disagreement(reading.draws, self.temperature),
            ood_score=ood_score,
            prediction_set=sets,
            is_ood=is_ood,
            is_covariate=is_ood & is_of_known_kind,
            needs_review=is_ood | (sets.long().sum(dim=1) != min(1, sets.shape[1])),
        )

    def ood_edges(self) -> Tensor:
        """Return the edges of histograms for people to see. The threshold is one of them."""
        threshold = self.limits["ood"]
        step = max(threshold - self.limits["median"], 1e-2) / STEPS_FROM_MEDIAN_TO_THRESHOLD
        return threshold + step * torch.tensor(EDGE_STEPS, dtype=torch.float64)

    def describe(self) -> dict[str, Any]:
        """Return the summary's `guard`."""
        about: dict[str, Any] = {"detector": self.detector, "temperature": self.temperature}
        if decision := self.decision.describe():
            about[DECISION] = decision
        if not self.is_calibrated:
            return about
        return about | {
            "ood_threshold": self.limits["ood"],
            "ood_edges": self.ood_edges().tolist(),
            "false_alarms": self.limits["false_alarms"],
            "target_coverage": 1 - self.limits["miscoverage"],
            "calibrated_by_class": self.is_own,
            "calibration_images": round(self.limits["images"]),
        }


class GuardedModel(nn.Module):
    """Maps RGB images in [0, 1] to a `Verdict`."""

    def __init__(self, network: Network, guard: Guard) -> None:
        super().__init__()
        self.probe, self.guard = Probe(network), guard
        self.eval()

    def forward(self, images: Tensor) -> Verdict:
        verdict: Verdict = self.guard(self.probe(images))
        return verdict
