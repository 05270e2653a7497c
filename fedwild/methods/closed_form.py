"""Options for a head that is solved, and not trained."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import JOINING, ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

SUM_STEP, SCORE_STEP = "closed_form.sum", "closed_form.score"
CLEAR_GAIN = 0.01
"""What a choice must gain on left-out images to replace the usual one."""
SUM_BY_CLASS = ("adversarial_align", "mahalanobis", "mmd_align", "prototypes")


def joins_all_but_test(config: "Config") -> bool:
    """Say whether validation and calibration images join the sums, as folds stand in for them.

    They stay out if they must judge the head against another model, or if masks hide the folds.
    """
    is_judged = config.rounds or "early_stopping" in config.methods
    return "closed_form" in config.methods and not (is_judged or config.providers(Trait.MASKS_SUMS))


class ClosedFormOptions(MethodOptions):
    """Solves a linear head on a frozen encoder in one exchange, from the sites' sums of features.

    The head is the one that pooling the images would give. Because sums add, a head without one
    domain costs nothing, so each domain scores the head that never saw it. Those scores choose the
    shrinkage, calibrate probabilities and prediction sets, and estimate the result at a new site.
    With `rounds` above 0, the head is only where training starts.
    """

    source = (
        "Linear discriminant analysis, or ridge regression; after Fanì et al., Fed3R, ICML 2024"
    )
    task_needs = (Need.WHOLE_IMAGE, Need.IMAGES)
    needs_whole_step = False
    order = 8
    implies = {"model.name": "pretrained", "model.neck": None, "train.class_weights": "equal"}

    shrinkages: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        default=(0.6, 0.3, 0.9),
        min_length=1,
        max_length=16,
        description="How far the covariance is shrunk towards a sphere or, for findings and "
        "numbers, the share of their variance that is taken for noise. The first is kept unless "
        "another does clearly better on the domains that were left out.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.SOLVES_HEAD, Trait.RUNS_FULL_MODEL}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.REPLACES_HEAD: "it needs a linear head",
            Trait.TRAINS_PRIVATELY: "no DP covers its sums",
            Trait.LEARNS_NEW_CLASSES: "it learns all classes at once",
        }

    def sends(self) -> tuple[ChannelSpec, ...]:
        sums = (
            "the summed products of the images' features, and their counts and sums by class, "
            "finding or value; those of rare labels are mixed with other images'"
        )
        scores = (
            "counts or sums of the errors of heads that never saw the images, by class or finding"
        )
        return (
            ChannelSpec("feature_sums", sums, SUM_STEP, summed=True, counts=("counts", "mixing")),
            ChannelSpec("left_out_scores", scores, SCORE_STEP, optional=True, counts=("*",)),
            JOINING,
        )

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.model.is_frozen or config.model.neck is not None:
            yield (
                "closed_form solves a head on a frozen encoder's own features. Set "
                "model=pretrained model.frozen=true model.neck=null, or add without=[closed_form]."
            )
        for name in filter(config.methods.__contains__, SUM_BY_CLASS):
            yield (
                f"closed_form hides a rare class among other images, and the sums by class of "
                f"{name} would let the server subtract those. Add without=[{name}]."
            )
        if "mc_dropout" in config.methods or config.training_rounds() > config.rounds:
            yield "closed_form solves one plain head. Drop it, or the method that makes several."
