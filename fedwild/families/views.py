"""What the options of the methods that learn from altered views of an image have in common."""

from pydantic import Field

from fedwild.methods import MethodOptions, Trait


class ViewOptions(MethodOptions):
    """Draws weak and strong views; see `fedwild.training.views`."""

    flip: bool = Field(
        default=False, description="Views may be mirrored: good for photographs, not for writing."
    )
    min_crop_share: float = Field(
        default=0.6, gt=0, le=1, description="The least share of the side that a strong view shows."
    )
    colour: float = Field(
        default=0.5, ge=0, le=1, description="How far a strong view's colours may change."
    )

    def provides(self) -> set[Trait]:
        return {Trait.CHANGES_PIXELS, Trait.COUPLES_EXAMPLES}
