"""Pictures of a few test images, truth beside prediction, as the channel `samples` holds them.

The channel's shape follows from the config alone, so that the server can screen it. Each picture
fills the top left of a square, and an image that the site does not have has a size of 0.

A site with `send_samples` sends up to `report.samples` images, and never more than 8 for one
request. They are the first of its test images in an order that their content decides, so runs on
the same splits show the same ones, and a run with other splits gets others. They are reduced to at
most 240 pixels a side, and travel as pixel arrays, never as files to decode. They carry no file
name or metadata, but whatever is in the pixels shows, burnt-in names included.

If the site's policy sets `channels`, that must list `samples` too. They never leave under
`privacy.require_dp` or `dp_statistics`, and secure sums do not hide them. Only boxes, joints, masks
and maps have samples. The report keeps those of at most 8 domains, unseen ones first and then those
with the lowest results, and the server discards the rest. Comparisons, trackers and exports never
have them.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fedwild.config.schema import Config
from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.data.contract import Examples
from fedwild.data.decoding import shown
from fedwild.data.domain import CachedExamples
from fedwild.messages.wire import Channel
from fedwild.tasks.drawing import draw
from fedwild.tasks.maps.drawing import draw_map
from fedwild.tasks.maps.masks import likeliest
from fedwild.tasks.maps.options import DenseOptions
from fedwild.training.task import Task
from models.network import Network

SIDE, SIDE_AMONG_TARGETS = 240, 120
RESAMPLING = Image.Resampling.BILINEAR


class Sheet(NamedTuple):
    """Which pictures are made of each image."""

    targets: tuple[str, ...]
    """Empty for boxes and joints, which are drawn together."""
    images: int

    @classmethod
    def of(cls, config: Config) -> "Sheet":
        """Return the sheet of a run that has samples."""
        options = config.task_options
        return cls(
            options.target_names() if isinstance(options, DenseOptions) else (),
            config.report.samples,
        )

    @property
    def side(self) -> int:
        """The longer side of a picture."""
        return SIDE_AMONG_TARGETS if len(self.targets) > 1 else SIDE

    def captions(self) -> list[list[str]]:
        """Return what each picture shows, in the groups that stay together."""
        if len(self.targets) > 1:
            return [["Image"], *([name, "predicted"] for name in self.targets)]
        return [["Image"] * self.shows_bare_image + ["Truth", "Prediction"]]

    @property
    def shows_bare_image(self) -> bool:
        """Whether the image comes first, because the other pictures hide it."""
        return self.targets not in ((), ("autoencoder",))

    def empty(self) -> Channel:
        """Return the channel with no image in it."""
        shape = (self.images, sum(map(len, self.captions())), self.side, self.side, 3)
        return {
            "pictures": torch.zeros(shape, dtype=torch.uint8),
            "sizes": torch.zeros(self.images, 2, dtype=torch.uint8),
        }


@torch.no_grad()
def draw_samples(sheet: Sheet, model: Network, task: Task[Any], examples: Examples) -> Channel:
    """Return the channel for the first examples, whose order has nothing to do with the model."""
    channel, rows = sheet.empty(), torch.arange(min(sheet.images, len(examples)))
    if not len(rows):
        return channel
    batch = task.collate(examples, rows, next(model.parameters()).device)
    predictions = task.predict(model, model.eval()(batch.images))
    pixels, sizes = (
        examples.pixels(rows.numpy()),
        cast(CachedExamples, examples).sizes(rows.numpy()),
    )
    for row in rows.tolist():
        truth, said = (
            {name: each[row].cpu().numpy() for name, each in source.items()}
            for source in (batch.annotations, predictions)
        )
        truth["autoencoder"] = pixels[row] / 255
        width, height = size = fitted(truth.get("extent", sizes[row])[:2], sheet.side)
        image = shown(pixels[row]).resize(size, RESAMPLING)
        pictures = _pictures(sheet, task, image, truth, as_drawn(said, task))
        channel["pictures"][row, :, :height, :width] = torch.from_numpy(np.array(pictures))
        channel["sizes"][row] = torch.tensor(size)
    return channel


def images_in(channel: Channel) -> list[list[Image.Image]]:
    """Return the pictures of each image in a screened channel."""
    return [
        [Image.fromarray(each[:height, :width].numpy()) for each in pictures]
        for pictures, (width, height) in zip(
            channel["pictures"], channel["sizes"].tolist(), strict=True
        )
        if width and height
    ]


def fitted(size: NDArray[Any], side: int) -> tuple[int, int]:
    """Return the image's own proportions, which the model's square does not keep."""
    width, height = (max(1, round(side * float(each) / float(size.max()))) for each in size)
    return width, height


def as_drawn(said: Annotations, task: Task[Any]) -> Annotations:
    """Return one image's predictions with its mask, or with only its confident boxes."""
    if "pixel_scores" in said:
        said |= {"pixel_classes": likeliest(torch.from_numpy(said["pixel_scores"]), (SIDE, SIDE))}
    if "box_scores" not in said:
        return said
    is_shown = (said["box_scores"] >= task.options.threshold) & (said["box_classes"] != NO_CLASS)
    return {name: said[name][is_shown] for name in ("boxes", "box_classes", "box_scores")}


def _pictures(
    sheet: Sheet, task: Task[Any], image: Image.Image, truth: Annotations, said: Annotations
) -> list[Image.Image]:
    pictures = [image] * sheet.shows_bare_image
    for target in sheet.targets or [""]:
        if target in ("", "segmentation"):
            pictures += [draw(image, each, task.classes) for each in (truth, said)]
        else:
            pictures += _maps(target, truth[target], said[target], image.size)
    return pictures


def _maps(
    target: str, truth: NDArray[Any], said: NDArray[Any], size: tuple[int, int]
) -> list[Image.Image]:
    """Draw both as one map, so that a colour means the same in each."""
    both = np.array(draw_map(target, np.concatenate([truth, said])))
    return [Image.fromarray(half).resize(size, RESAMPLING) for half in np.split(both, 2)]
