"""A small network from noise to images."""

from torch import nn

NOISE = 64
WIDTH = 32


class ImageGenerator(nn.Sequential):
    """Gives images in [0, 1]."""

    def __init__(self, image_size: int, channels: int) -> None:
        side = -(-image_size // 4)
        super().__init__(
            nn.Linear(NOISE, WIDTH * side**2),
            nn.Unflatten(1, (WIDTH, side, side)),
            nn.BatchNorm2d(WIDTH),
            nn.Upsample(2 * side),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.BatchNorm2d(WIDTH),
            nn.LeakyReLU(0.2),
            nn.Conv2d(WIDTH, channels, 3, padding=1),
            nn.Upsample(image_size, mode="bilinear"),
            nn.Sigmoid(),
        )
