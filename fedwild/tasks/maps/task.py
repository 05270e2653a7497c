"""One target or several at every pixel: segmentation, depth and the rest, and multi-task.

Under `task=multitask`, all of `multitask.targets` share one encoder and have a decoder each. The
headline metric is the mean of the targets' own. The methods `one_by_one` and `fedmtl` divide the
targets among several encoders.

Masks are scored on their files' own pixels, and the other targets at `data.image_size`. `dice` is
of all pixels together and `case_dice` of each image by itself, and both leave out the background.
Masks of one class on a background have `dice` as their headline, and not `miou`.
`r2` is floored at 0, and depth is not aligned in scale.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from fedwild.config.schema import Need
from fedwild.data.annotations import MAP_CHANNELS, NO_CLASS
from fedwild.data.classes import is_background
from fedwild.data.contract import Examples
from fedwild.discovery import load_part
from fedwild.messages.wire import Channel, add_into, nest, scalars, unnest
from fedwild.tasks.maps.masks import Segmentation, true_masks
from fedwild.tasks.maps.options import DenseOptions
from fedwild.tasks.maps.targets import Depth, Intensities, Normals, Reconstruction, Target
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Metrics, Predictions, Task, forwards, mean_of
from models.network import Forward, Network, Parts
from models.trunks import resized

LARGEST_WHOLE_LOSS = 128

_WITH_OWN_LOSS: dict[str, type[Target]] = {
    "segmentation": Segmentation,
    "depth": Depth,
    "normals": Normals,
    "autoencoder": Reconstruction,
}


def channels_of(name: str, classes: int) -> int:
    """Return how many channels a model gives for a target."""
    return {"segmentation": classes, "autoencoder": 3, **MAP_CHANNELS}[name]


def target_named(name: str, classes: Sequence[str]) -> Target:
    """Return the target of that name."""
    return _WITH_OWN_LOSS.get(name, Intensities)(name, classes, channels_of(name, len(classes)))


class Dense(Task[DenseOptions]):
    """The mean of its targets' losses. Several targets' metrics are named `<target>_<metric>`."""

    @staticmethod
    def build_model(options: DenseOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return the named architecture, with a decoder for each target."""
        channels = {target: channels_of(target, classes) for target in options.target_names()}
        model: Network = load_part("models.architectures", name, "model").build(parts, channels)
        return model

    @cached_property
    def targets(self) -> list[Target]:
        """In the order of the model's outputs."""
        return [target_named(name, self.classes) for name in self.options.target_names()]

    @property
    def headline(self) -> str:
        if len(self.targets) > 1:
            return "mean_score"
        # Half of the mIoU of one object would be its background's, which is nearly always high.
        has_one_object = sorted(map(is_background, self.classes)) == [False, True]
        return "dice" if has_one_object else self.targets[0].headline

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        maps = {key: each for own in self.targets for key, each in own.moved(batch, warp).items()}
        return super().moved(batch, warp)._replace(annotations=maps)

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        return self.target_losses(forward, batch).mean(dim=0)

    def target_losses(self, forward: Forward, batch: Batch) -> Tensor:
        """Return each target's loss on each image, a row for each target."""
        losses = []
        for target, own in self._by_target(forward):
            # Every other pixel says enough of a coarse map, and the loss is half of a step's time.
            truth = target.truth(batch)
            if truth.shape[1] > max(LARGEST_WHOLE_LOSS, 2 * own.shape[2]):
                truth = truth[:, ::2, ::2]
            losses.append(target.losses(resized(own, truth.shape[1:3]).movedim(1, -1), truth))
        return torch.stack(losses)

    def predict(self, model: Network, forward: Forward) -> Predictions:
        parts = (
            target.predictions(own, self.image_size) for target, own in self._by_target(forward)
        )
        return {key: each for part in parts for key, each in part.items()}

    def guessed(self, predictions: Predictions, batch: Batch, least: float | None) -> Batch:
        sureness, classes = resized(predictions["pixel_scores"], batch.images.shape[2:]).max(dim=1)
        masks = classes.masked_fill(sureness < (least or 0), NO_CLASS).short()
        # An image of one class would teach that there is nothing to find.
        is_varied = classes.flatten(1).amin(dim=1) < classes.flatten(1).amax(dim=1)
        return batch._replace(annotations={"pixel_classes": masks}).rows(is_varied)

    def case_scores(self, predictions: Predictions, batch: Batch) -> Tensor:
        if Need.OBJECTS not in self.options.meets():
            return super().case_scores(predictions, batch)
        target, truths = (
            cast(Segmentation, self.targets[0]),
            map(torch.from_numpy, true_masks(batch)),
        )
        return torch.stack([*map(target.curves, predictions["pixel_scores"].cpu(), truths)])

    def empty_metric_state(self) -> Channel:
        return scalars(images=0) | nest(
            **{each.name: each.empty_metric_state() for each in self.targets}
        )

    def count(self, predictions: Predictions, batch: Batch, *, is_final: bool = True) -> Channel:
        counts = {e.name: e.state_of(predictions, batch, is_final=is_final) for e in self.targets}
        return scalars(images=len(batch.images)) | nest(**counts)

    def validate(self, model: Network, examples: Examples) -> Channel:
        total = self.empty_metric_state()
        for forward, batch in forwards(model, self, examples):
            counts = self.count(self.predict(model, forward), batch, is_final=False)
            add_into(total, {name: each.cpu() for name, each in counts.items()})
        return total

    def sendable(self, metric_state: Channel, images: int, least: int) -> Channel:
        own = {e.name: e.sendable(unnest(metric_state, e.name), least) for e in self.targets}
        return super().sendable(metric_state | nest(**own), images, least)

    def metrics(self, metric_state: Channel) -> Metrics:
        own = {each.name: each.metrics(unnest(metric_state, each.name)) for each in self.targets}
        if len(own) == 1:
            return own[self.targets[0].name]
        mean = mean_of(own[each.name][each.headline] for each in self.targets)
        named = {f"{name}_{key}": value for name in own for key, value in own[name].items()}
        return {"mean_score": mean, **named}

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        tables = (each.by_class(unnest(metric_state, each.name)) for each in self.targets)
        return next(filter(None, tables), {})

    def _by_target(self, forward: Forward) -> Iterator[tuple[Target, Tensor]]:
        parts = forward.outputs.split([each.channels for each in self.targets], dim=1)
        return zip(self.targets, parts, strict=True)
