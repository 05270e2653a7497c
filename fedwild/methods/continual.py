"""Options for class-incremental learning."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

SCORE_STEP = "continual.score"


class ContinualOptions(MethodOptions):
    """Classes arrive in stages, which share the rounds. A site sees only the stage's classes.

    With `--from`, the run is one more stage: the model gains the classes that are new to it, and
    sites train on whatever they hold.
    """

    source = "Zhuang et al., COALA, ICML 2024"
    task_needs = (Need.LABELS,)
    order = 1
    neutral = {"stages": 1}

    stages: int = Field(
        default=2, ge=1, description="Into how many even groups the class list is cut, in order."
    )

    def provides(self) -> set[Trait]:
        return {Trait.LEARNS_NEW_CLASSES}

    def sends(self) -> tuple[ChannelSpec, ...]:
        description = "how many test images of each class a stage's model got right and wrong"
        return (ChannelSpec("stage_scores", description, SCORE_STEP, summed=True, counts=("*",)),)

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.TRAINS_PRIVATELY: "its stages change how many images a site samples from",
            Trait.USES_UNLABELLED: "an unlabelled image belongs to no stage",
        }

    def objections(self, config: "Config") -> Iterator[str]:
        if not config.start_from and config.rounds < self.stages:
            yield f"continual.stages={self.stages} needs a round for each. Raise rounds."
