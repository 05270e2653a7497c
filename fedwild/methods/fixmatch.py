"""FixMatch's options."""

from pydantic import Field

from fedwild.config.schema import Need, Trait
from fedwild.methods import ViewOptions


class FixMatchOptions(ViewOptions):
    """Learns from unlabelled images: a sure answer on a weak view is a strong view's label.

    An epoch is a pass over all of a site's images. Each step also takes labelled ones.
    """

    source = "Sohn et al., FixMatch, NeurIPS 2020"
    task_needs = (Need.LABELS,)
    order = 40

    threshold: float = Field(default=0.95, gt=0, le=1, description="How sure an answer must be.")
    weight: float = Field(
        default=1.0, ge=0, description="Of the unlabelled loss. 0: the labelled images alone."
    )
    ratio: int = Field(default=3, ge=1, description="Unlabelled images for each labelled one.")

    def provides(self) -> set[Trait]:
        return super().provides() | {Trait.USES_UNLABELLED, Trait.REPLACES_STEP}
