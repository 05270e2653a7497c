"""WideResNet-40-2 (Zagoruyko and Komodakis, 2016), as in FOOGD's CIFAR experiments."""

from torch import Tensor, nn

from models.backbones import conv3x3, projection
from models.network import Backbone, BackboneShape

BLOCKS_PER_STAGE = 6
STAGES = ((32, 1), (64, 2), (128, 2))  # width, stride


class PreActivationBlock(nn.Module):
    """A residual block that normalises and activates before each convolution."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, shape: BackboneShape, *, project: bool
    ) -> None:
        super().__init__()
        self.activate = nn.Sequential(shape.norm_layer(inputs), nn.ReLU())
        self.residual = nn.Sequential(
            conv3x3(inputs, outputs, stride),
            shape.norm_layer(outputs),
            nn.ReLU(),
            conv3x3(outputs, outputs),
        )
        self.projection = projection(inputs, outputs, stride) if project else None

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activate(features)
        shortcut = features if self.projection is None else self.projection(activated)
        result: Tensor = shortcut + self.residual(activated)
        return result


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    inputs = shape.channels(16)
    layers: list[nn.Module] = [conv3x3(shape.inputs, inputs)]
    for nominal, stride in STAGES:
        width = shape.channels(nominal)
        layers.append(PreActivationBlock(inputs, width, stride, shape, project=True))
        layers += [
            PreActivationBlock(width, width, 1, shape, project=False)
            for _ in range(BLOCKS_PER_STAGE - 1)
        ]
        inputs = width
    return Backbone(*layers, shape.norm_layer(inputs), nn.ReLU(), out_channels=inputs)
