"""Options for learning boxes and masks from unlabelled images."""

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need, Trait


class PseudoLabelsOptions(MethodOptions):
    """Learns boxes or masks from unlabelled images, on which the shared model's answers are labels.

    The model that a round begins with annotates each image as it is, and the site trains on another
    view of it. A site may have no labels at all. Its images go in a folder named `unlabelled`.
    """

    source = "Sohn et al., STAC, 2020"
    task_needs = (Need.OBJECTS,)
    order = 40

    threshold: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="How sure an answer must be. Unset: `detection.threshold` for a box. Every "
        "pixel then counts, since the sure ones are mostly background.",
    )
    weight: float = Field(default=0.5, gt=0, description="Of the unlabelled images' loss.")
    start: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="The share of the rounds that use only labels, since a poor model's answers "
        "entrench its mistakes.",
    )

    def provides(self) -> set[Trait]:
        return {Trait.USES_UNLABELLED, Trait.REPLACES_STEP}
