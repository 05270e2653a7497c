"""Options for threshold calibration."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

FITTED_BY = {
    "mahalanobis": "mahalanobis",
    "latent_mahalanobis": "mahalanobis",
    "score_norm": "foogd",
}


class CalibrationOptions(MethodOptions):
    """Sets the detector's threshold, and each class's for prediction sets, from summed counts."""

    source = "Vovk, ACML 2012, for a threshold by class; Lu et al., ICML 2023, for summed counts"
    needs_whole_step = False
    order = 80
    neutral = {}

    detector: Literal[
        "auto", "mahalanobis", "latent_mahalanobis", "score_norm", "energy", "msp"
    ] = Field(
        default="auto",
        description="The score that flags images. `auto`: the first of these that the run has.",
    )
    false_alarms: float = Field(
        default=0.05, gt=0, lt=1, description="The share of familiar images to flag."
    )
    miscoverage: float = Field(
        default=0.1,
        gt=0,
        lt=1,
        description="The share of a class's sets that may miss it, or of an image's objects or "
        "their pixels that the margin may miss.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = (
            "histograms of the final model's scores on the calibration images, or on others that "
            "are not test images if those are few; by class where `confusion` may leave, or by "
            "finding, and in wide bands where those have few images; and the summed shares of "
            "objects or pixels that it misses at each threshold"
        )
        return (
            ChannelSpec("histograms", description, "calibration.count", summed=True, counts=("*",)),
        )

    def objections(self, config: "Config") -> Iterator[str]:
        if (method := FITTED_BY.get(self.detector)) and method not in config.methods:
            yield f"calibration.detector={self.detector} needs its fit. Add methods=[{method}]."
        usable = set(FITTED_BY.values()) if self.detector == "auto" else {method}
        if Need.LABELS not in config.task_options.meets() and not usable & config.methods.keys():
            yield (
                f"task={config.task} has no logits, so calibration needs a fitted detector. Use "
                "calibration.detector=auto with methods=[mahalanobis], or without=[calibration]."
            )


def calibration_options(config: "Config") -> CalibrationOptions:
    """Return the run's options or, if it was not calibrated, the defaults."""
    options = config.methods.get("calibration")
    return options if isinstance(options, CalibrationOptions) else CalibrationOptions()
