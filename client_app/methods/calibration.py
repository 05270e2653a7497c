"""Counts the finished model's scores on images that neither training nor selection has seen."""

from collections.abc import Callable

from client_app.methods import SitePart
from fedwild.methods.calibration import Card
from fedwild.payload import Payload
from fedwild.training.inference import infer
from fedwild.trust.guard import Guard, probabilities
from fedwild.trust.quantiles import PROBABILITY_EDGES, SCORE_EDGES, histogram


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"calibration.count": self._count}

    def _count(self) -> Payload:
        visit = self.visit
        latents, logits, labels = infer(visit.model(), visit.task, visit.examples("calibration"))
        ood_scores = Guard(visit.inbox).ood_scores(latents, logits)
        misses = 1 - probabilities(logits).gather(1, labels[:, None]).flatten()
        counts = {
            "ood": histogram(ood_scores, SCORE_EDGES),
            "conformal": histogram(misses, PROBABILITY_EDGES),
        }
        return {"histograms": counts}
