"""Options for drift monitoring."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, TaskOptions, Trait
from fedwild.messages.channels import ChannelSpec

if TYPE_CHECKING:
    from fedwild.config.schema import Config

STEP = "drift.check"
SMALLEST_WINDOW = 20


class DriftOptions(MethodOptions):
    """Has each site keep a reference, so that `fedwild monitor` can ask it for drift alarms."""

    task_needs = (Need.LABELS,)
    source = "Fisher's exact test, with alpha spending"
    needs_whole_step = False
    order = 99  # The reference must be of the weights that are released.
    neutral = {}

    window: int = Field(
        default=200, ge=SMALLEST_WINDOW, description="The new images that are tested together."
    )
    false_alarms: float = Field(
        default=0.05,
        gt=0,
        lt=1,
        description="The chance that any site ever raises an alarm without drift.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.RUNS_FULL_MODEL}

    def unmet_by(self, task: TaskOptions) -> set[Need]:
        return set() if task.scores_cases() else super().unmet_by(task)

    def sends(self) -> tuple[ChannelSpec, ...]:
        alarms = "whether the site's new images, and their labels, have drifted: two yes or no"
        windows = "how many windows of new images the site has tested"
        return (
            ChannelSpec("drift_alarms", alarms, STEP, optional=True, counts=("*",)),
            ChannelSpec("drift_windows", windows, STEP, optional=True, counts=("*",)),
        )

    def objections(self, config: "Config") -> Iterator[str]:
        for other in config.providers(Trait.NOISES_STATISTICS):
            yield (
                f"{other} lets nothing leave without DP, and drift's alarms have none. Add "
                "without=[drift]. Each site can still run `fedwild monitor RUN DATA` for itself."
            )
