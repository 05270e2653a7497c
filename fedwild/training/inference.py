"""Runs a frozen model over examples."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedwild.data.contract import Examples
from fedwild.payload import Channel
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Task
from models.network import Forward, Network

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
    size = batch_size(task.image_size)
    for start in range(0, len(examples), size):
        yield task.collate(examples, torch.arange(start, min(start + size, len(examples))), device)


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
    answers = forwards(model, task, examples)
    return task.metric_state((task.predict(model, forward), batch) for forward, batch in answers)
