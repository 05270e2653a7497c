"""Options for contour inputs."""

from pydantic import Field

from fedwild.methods import MethodOptions
from fedwild.tasks.cards import Need


class ContoursOptions(MethodOptions):
    """Gives the model an image's edges beside its colours, both at a fixed contrast.

    Edges are the same in any light, colour or polarity, so a model from scratch learns shape in
    few steps. The image's overall contrast is lost. It applies to models that begin with a learned
    convolution, and leaves `hog`, `mlp` and `pretrained` as they are.
    """

    task_needs = (Need.IMAGES,)
    needs_whole_step = False
    order = 25

    window: int | None = Field(
        default=None,
        ge=3,
        description="Measure contrast over this many pixels around each one, and hide the mean "
        "colour: for thin structures in uneven light, and for crops. Unset: the whole image.",
    )
