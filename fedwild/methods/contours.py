"""Options for contour inputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from fedwild.config.schema import MethodOptions, Need

if TYPE_CHECKING:
    from models.network import Network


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

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Put `Contours` before the backbone's first convolution."""
        from torch import nn

        from models.contours import EDGE_CHANNELS, Contours

        model = inner()
        first = next(iter(model.backbone), None)
        if isinstance(first, nn.Conv2d):
            size, stride = first.kernel_size[0], first.stride[0]
            inputs = first.in_channels + EDGE_CHANNELS
            wider = nn.Conv2d(inputs, first.out_channels, size, stride, size // 2, bias=False)
            model.backbone[0] = nn.Sequential(Contours(self.window), wider)
        return model
