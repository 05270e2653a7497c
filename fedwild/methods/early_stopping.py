"""Options for letting validation decide how long to train."""

from pydantic import Field, PositiveInt

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

STEP = "early_stopping.score"


class EarlyStoppingOptions(MethodOptions):
    """Stops when the score on the validation images stalls, and keeps only clear gains.

    That is balanced accuracy, or mean AUROC for findings, or R² for numbers. The last round's
    model is kept, unless an earlier one beats it by a standard error. If the one that is kept
    does not beat the starting model by as much, the run goes back to that.
    """

    source = "Prechelt, Early Stopping, But When?, 1998; Breiman's one-standard-error rule"
    task_needs = (Need.WHOLE_IMAGE,)
    needs_whole_step = False
    order = 51

    patience: PositiveInt = Field(
        default=4, description="Training ends after this many rounds without a new best."
    )

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def conflicts(self) -> dict[Trait, str]:
        return {Trait.PERSONALISES: "it judges the shared model, which no site then uses"}

    def sends(self) -> tuple[ChannelSpec, ...]:
        about = "counts or sums of the shared model's errors on the validation images"
        return (ChannelSpec("validation", about, STEP, summed=True, counts=("*",)),)
