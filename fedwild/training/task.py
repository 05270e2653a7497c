"""What a task gives the one trainer, and running a model over a task's examples."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedwild.config.schema import Config, TaskOptions
from fedwild.data.contract import Examples
from fedwild.data.options import InputSpec
from fedwild.encoders.features import EncodedExamples
from fedwild.messages.wire import Channel, add_into
from fedwild.progress import tracked
from fedwild.training.augmentation import Warp
from models.devices import to_device
from models.network import Forward, Network, Parts


class Batch(NamedTuple):
    """RGB images in [0, 1], shaped (count, 3, size, size), with what is known of each.

    Under a frozen encoder, `images` holds each image's features instead.
    """

    images: Tensor
    labels: Tensor
    """Each image's class. A task that gives images none has them all in class 0."""
    annotations: dict[str, Tensor] = {}
    """As in `fedwild.data.annotations`, with a row for each image."""

    def rows(self, which: slice | Tensor) -> "Batch":
        """Return some of the examples."""
        which = which if isinstance(which, slice) else to_device(which, self.images.device)
        annotations = {name: each[which] for name, each in self.annotations.items()}
        return Batch(self.images[which], self.labels[which], annotations)


def to_images(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Turn decoded pixels into a model's input. It stays channels-last, which is faster."""
    if pixels.ndim == 5:  # Volumes, which are standardised already.
        return to_device(torch.from_numpy(pixels), device).movedim(-1, 1)
    if pixels.ndim == 3:  # A cloud's points go through 1 x 1 convolutions, so any grid will do.
        side = math.isqrt(pixels.shape[1])
        pixels = pixels.reshape(len(pixels), side, side, pixels.shape[2])
    return to_device(torch.from_numpy(pixels), device).permute(0, 3, 1, 2).float() / 255


OptionsType = TypeVar("OptionsType", bound=TaskOptions)
Metrics = dict[str, float | None]
"""None where there is nothing to define a metric."""
Predictions = dict[str, Tensor]
"""A row for each image, under the names of `fedwild.data.annotations` where one fits."""


@dataclass(frozen=True)
class Task(Generic[OptionsType]):
    """A task with its options, for one federation's classes."""

    options: OptionsType
    classes: Sequence[str]
    input: InputSpec

    score_key: ClassVar[str | None] = None
    """The prediction about the whole image, on which a guard's `Decision` acts."""

    @property
    def image_size(self) -> int:
        """The side of the grid on which its models compute."""
        return self.input.side

    @staticmethod
    def build_model(options: OptionsType, name: str, parts: Parts, classes: int) -> Network:
        """Return a new model of that name, around a backbone."""
        raise NotImplementedError

    @property
    def headline(self) -> str:
        """The metric that progress and tables show: a share, of which more is better."""
        raise NotImplementedError

    def collate(self, examples: Examples, indices: Tensor, device: torch.device) -> Batch:
        """Return those examples as a batch."""
        rows = indices.numpy()
        labels = to_device(torch.from_numpy(examples.labels[rows]), device)
        annotations = {
            name: to_device(torch.from_numpy(each), device)
            for name, each in examples.annotations(rows).items()
        }
        if isinstance(examples, EncodedExamples):
            return Batch(to_device(examples.features[indices], device), labels, annotations)
        return Batch(to_images(examples.pixels(rows), device), labels, annotations)

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        """Return the batch under a change of geometry, which its annotations follow."""
        return batch._replace(images=warp.images(batch.images))

    def at_site(self, model: Network, examples: Examples) -> Self:
        """Return the task with whatever its loss needs of a site's training examples."""
        return self

    def for_guard(self) -> Self:
        """Return the task whose batches a guard reads. They must not depend on annotations."""
        return self

    def own_parameters(self) -> list[nn.Parameter]:
        """Return what `at_site` made to train beside the model. It never leaves the site."""
        return []

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        """Return each example's loss."""
        raise NotImplementedError

    def predict(self, model: Network, forward: Forward) -> Predictions:
        """Return what the model says of each image."""
        raise NotImplementedError

    def guessed(self, predictions: Predictions, batch: Batch, least: float | None) -> Batch:
        """Return the images, annotated with the predictions that are at least so sure."""
        raise NotImplementedError

    def case_scores(self, predictions: Predictions, batch: Batch) -> Tensor:
        """Return the row that is kept of each scored image, from which decisions are fitted."""
        return predictions[self.score_key or "probabilities"]

    def empty_metric_state(self) -> Channel:
        """Return the metrics' state for no examples. No entry is ever negative."""
        raise NotImplementedError

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        """Return the metrics' state for a split, which adds up across sites."""
        total = self.empty_metric_state()
        for predictions, batch in scored:
            counts = self.count(predictions, batch)
            add_into(total, {name: each.cpu() for name, each in counts.items()})
        return total

    def validate(self, model: Network, examples: Examples) -> Channel:
        """Return the metrics' state of the model's own answers, without a guard."""
        answers = forwards(model, self, examples)
        return self.metric_state(
            (self.predict(model, forward), batch) for forward, batch in answers
        )

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        """Return one batch's part of the metric state."""
        raise NotImplementedError

    def sendable(self, metric_state: Channel, images: int, least: int) -> Channel:
        """Counts may leave however few the images are. A sum, such as of depth errors, may not."""
        if images >= least or all(each.equal(each.round()) for each in metric_state.values()):
            return metric_state
        return self.empty_metric_state()

    def support(self, metric_state: Channel) -> int:
        """Return how many examples a metric state counts."""
        return round(float(metric_state["images"]))

    def metrics(self, metric_state: Channel) -> Metrics:
        """Return the metrics of a metric state."""
        raise NotImplementedError

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        """Return each class's `n` and metrics, if the metric state has them."""
        return {}


def task_type(options: TaskOptions) -> type[Task[Any]]:
    """Import the task that these options are for."""
    return cast(type[Task[Any]], resolve_name(options.implementation))


def load_task(config: Config, classes: Sequence[str]) -> Task[Any]:
    """Return a run's task."""
    options = config.task_options
    return task_type(options)(options, tuple(classes), config.input_spec)


def ratio(part: Tensor | float, whole: Tensor | float) -> float | None:
    """Return a quotient, or None if it is undefined."""
    return float(part / whole) if whole else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are defined."""
    known = [each for each in values if each is not None]
    return ratio(sum(known), len(known))


def zeros(*shape: int) -> Tensor:
    """Return an entry of an empty metric state."""
    return torch.zeros(shape, dtype=torch.float64)


BATCH_SIZE = 64
BATCH_PIXELS = BATCH_SIZE * 128**2


class Answers(NamedTuple):
    """What is kept of a model's answers on some examples, on the CPU."""

    latents: Tensor
    logits: Tensor
    labels: Tensor
    losses: Tensor


def batch_size(image_size: int) -> int:
    """Return how many images are answered at once, so that large ones fit in memory."""
    return max(1, min(BATCH_SIZE, BATCH_PIXELS // image_size**2))


def batches(task: Task[Any], examples: Examples, device: torch.device) -> Iterator[Batch]:
    """Yield all examples in order."""
    at_once = 2 if task.input.is_volume else batch_size(task.image_size)
    rows = torch.arange(len(examples)).split(at_once) if len(examples) else ()
    each = prefetched(task, examples, rows, device)
    return tracked(each, len(examples), "scoring", lambda batch: len(batch.images))


def prefetched(
    task: Task[Any], examples: Examples, rows: Iterable[Tensor], device: torch.device
) -> Iterator[Batch]:
    """Yield a batch for each of the `rows`. For a GPU, a thread reads and copies the next one."""
    if device.type == "cpu":
        yield from (task.collate(examples, each, device) for each in rows)
        return
    with ThreadPoolExecutor(1) as reader:
        started = (reader.submit(task.collate, examples, each, device) for each in rows)
        for current, _ in pairwise(chain(started, [None])):
            assert current is not None
            yield current.result()


@torch.no_grad()
def forwards(
    model: Network, task: Task[Any], examples: Examples
) -> Iterator[tuple[Forward, Batch]]:
    """Yield each batch with the answer of the model in eval mode."""
    model.eval()
    for batch in batches(task, examples, next(model.parameters()).device):
        yield model(batch.images), batch


@torch.no_grad()
def infer(model: Network, task: Task[Any], examples: Examples) -> Answers:
    """Return the answers of the model in eval mode."""
    parts = [
        (forward.latents, model.logits(forward), batch.labels, task.losses(model, forward, batch))
        for forward, batch in forwards(model, task, examples)
    ]
    if not parts:
        latents, logits = torch.zeros(0, model.latent_size), torch.zeros(0, model.classes)
        return Answers(latents, logits, torch.arange(0), torch.zeros(0))
    return Answers(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))


def measure_batch_norm(model: Network, task: Task[Any], examples: Examples) -> None:
    """Replace the model's BatchNorm statistics by those of the examples."""
    if len(examples) > 1:
        images = (each.images for each in batches(task, examples, next(model.parameters()).device))
        torch.optim.swa_utils.update_bn((each for each in images if len(each) > 1), model)


@torch.no_grad()
def metric_state_of(model: Network, task: Task[Any], examples: Examples) -> Channel:
    """Return the additive state of the model's metrics on the examples."""
    return task.validate(model, examples)
