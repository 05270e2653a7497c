"""What the options of the two meta-learning methods have in common."""

from pydantic import Field

from fedwild.methods import MethodOptions, Trait
from fedwild.tasks.cards import Need


class EpisodeOptions(MethodOptions):
    """Splits a batch into support and query halves, and looks one step ahead."""

    task_needs = (Need.PLAIN_LOSS,)
    order = 40
    neutral = {"probability": 0}

    probability: float = Field(
        default=1.0, ge=0, le=1, description="The share of steps that are episodes."
    )
    inner_lr: float = Field(default=1e-3, ge=0, description="The size of the step ahead.")
    restyle: bool = Field(
        default=True,
        description="Pass the query half through random filters. A random split alone "
        "simulates no shift.",
    )

    def provides(self) -> set[Trait]:
        pixels = {Trait.CHANGES_PIXELS} if self.restyle else set()
        return {Trait.REPLACES_STEP, Trait.COUPLES_EXAMPLES} | pixels
