"""Sets thresholds from the sites' summed histograms of scores on their calibration images."""

import torch

from fedwild.blueprint import Blueprint
from fedwild.methods.calibration import Card
from fedwild.payload import scalars
from fedwild.trust.quantiles import (
    PROBABILITY_EDGES,
    SCORE_EDGES,
    conformal_rank,
    histogram,
    score_at_rank,
)
from strategies.contracts import Federation, Query, Release, Stage


class Thresholds(Stage):
    """Calibrates IsOUT and the prediction sets."""

    def __init__(self, options: Card) -> None:
        super().__init__()
        self._options = options

    def release(self, federation: Federation, release: Release) -> None:
        nothing = torch.zeros(0)
        template = {
            "ood": histogram(nothing, SCORE_EDGES),
            "conformal": histogram(nothing, PROBABILITY_EDGES),
        }
        query = Query(
            "calibration.count",
            expect={"histograms": template},
            send=Query.to_all({"weights": release.weights, **release.guard}),
        )
        total = federation.total(query, federation.full_model_members())
        counts, sites = total.sums["histograms"], len(total.sites)
        images = round(float(counts["ood"].sum()))
        if not images:
            federation.warn(
                "No site has calibration images, so the model flags nothing and gives no "
                "prediction sets. Add images, or raise data.calibration_share."
            )
            return
        ood_rank = conformal_rank(images, sites, self._options.false_alarms)
        if ood_rank > images:
            federation.warn(
                f"{images} calibration images are too few to bound false alarms, so the threshold "
                "is the highest score seen. Add images, or raise data.calibration_share."
            )
        set_rank = conformal_rank(images, sites, self._options.miscoverage)
        release.guard["thresholds"] = scalars(
            ood=score_at_rank(counts["ood"], SCORE_EDGES, min(ood_rank, images)),
            conformal=score_at_rank(counts["conformal"], PROBABILITY_EDGES, set_rank),
        )
        release.findings["calibration_images"] = images


def stages(options: Card, blueprint: Blueprint, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Thresholds(options)]
