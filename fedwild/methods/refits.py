"""Options for measuring what joining gave, and what to expect at a new site."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, TaskOptions, Trait
from fedwild.messages.channels import ChannelSpec

ALONE_STEP, TRAIN_STEP, SCORE_STEP = "refits.alone", "refits.train", "refits.score"


class RefitsOptions(MethodOptions):
    """Trains again without some sites, to measure what joining gave and what a new site will get.

    Each site trains alone for as many steps as it took in the federation, and compares that model
    with the shared one on its test images. Then the sites train without each domain in turn, by
    plain averaging for half as many rounds, and that domain scores the result on its training
    images. The run's own model does not change. It takes about three times as long in all. It is
    skipped after `--from`, if some site trains only a slice, and beside a method with a training
    step of its own.
    """

    source = "Leave-one-domain-out validation, as in Gulrajani and Lopez-Paz, ICLR 2021"
    task_needs = (Need.PLACES,)
    needs_whole_step = False
    order = 90
    neutral = {}

    alone: bool = Field(default=True, description="Each site also trains alone.")
    folds: int = Field(
        default=3,
        ge=0,
        description="The most models that each leave a share of the domains out. None is trained "
        "under secure sums, since their differences would show single sites.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def unmet_by(self, task: TaskOptions) -> set[Need]:
        return set() if task.scores_cases() else super().unmet_by(task)

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.TRAINS_PRIVATELY: "no DP covers its further trainings",
            Trait.PERSONALISES: "it judges the shared model, which no site then uses",
        }

    def sends(self) -> tuple[ChannelSpec, ...]:
        alone = (
            "the scores on the test images of a model that the site trained alone and of the "
            "shared one, with an interval on their difference"
        )
        weights = "further models after training on the site's images, each without some domain"
        score = "the score on the training images of a model that never saw the site's domain"
        specs = [ChannelSpec("alone", alone, ALONE_STEP, optional=True)] * self.alone
        return tuple(specs) + (
            ChannelSpec("left_out_weights", weights, TRAIN_STEP, optional=True),
            ChannelSpec("left_out_score", score, SCORE_STEP, optional=True, counts=("*",)),
        ) * bool(self.folds)
