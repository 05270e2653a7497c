"""Backbones, a module each, named by `model=NAME`, and the blocks that they share."""

from torch import Tensor, nn

from models.network import Backbone, BackboneShape


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """Return a padded convolution without bias, for use beside a normalisation."""
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def conv_block(inputs: int, outputs: int, shape: BackboneShape) -> list[nn.Module]:
    """Return a convolution, its normalisation and a ReLU."""
    return [conv3x3(inputs, outputs), shape.norm_layer(outputs), nn.ReLU()]


def projection(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    """Return a shortcut's strided 1 x 1 convolution."""
    # The stride is a layer of its own, because oneDNN's strided 1 x 1 backward pass corrupts
    # memory on channels-last inputs with few channels, which pruning produces.
    return nn.Sequential(nn.AvgPool2d(1, stride), nn.Conv2d(inputs, outputs, 1, bias=False))


STAGES = ((64, 1), (128, 2), (256, 2), (512, 2))  # width, stride
LARGEST_SMALL_IMAGE = 64


class BasicBlock(nn.Module):
    """Two convolutions beside a shortcut, which is projected when the block has a stride."""

    def __init__(self, inputs: int, outputs: int, stride: int, shape: BackboneShape) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            conv3x3(inputs, outputs, stride),
            shape.norm_layer(outputs),
            nn.ReLU(),
            conv3x3(outputs, outputs),
            shape.norm_layer(outputs),
        )
        self.shortcut = nn.Sequential()
        if stride != 1:
            self.shortcut.append(projection(inputs, outputs, stride))
            self.shortcut.append(shape.norm_layer(outputs))

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.residual(features) + self.shortcut(features)
        return result.relu()


def resnet(shape: BackboneShape, blocks_per_stage: int) -> Backbone:
    """Build a ResNet whose stem suits the image size."""
    inputs = shape.channels(STAGES[0][0])
    layers = _stem(inputs, shape)
    for nominal, stride in STAGES:
        width = shape.channels(nominal)
        layers.append(BasicBlock(inputs, width, stride, shape))
        layers += [BasicBlock(width, width, 1, shape) for _ in range(blocks_per_stage - 1)]
        inputs = width
    return Backbone(*layers, out_channels=inputs)


def _stem(width: int, shape: BackboneShape) -> list[nn.Module]:
    if shape.image_size <= LARGEST_SMALL_IMAGE:
        return [conv3x3(shape.inputs, width), shape.norm_layer(width), nn.ReLU()]
    return [
        nn.Conv2d(shape.inputs, width, 7, stride=2, padding=3, bias=False),
        shape.norm_layer(width),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
    ]
