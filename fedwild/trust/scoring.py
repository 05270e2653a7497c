"""One pass over labelled examples that serves both the task's metrics and the guard's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedwild.data.contract import Examples
from fedwild.payload import Channel
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Predictions, Task
from fedwild.training.inference import batches
from fedwild.trust.guard import Guard
from fedwild.trust.probabilities import log_probabilities
from fedwild.trust.readings import Probe, Reading, joined


class Scored(NamedTuple):
    """What a model made of some labelled examples."""

    metric_state: Channel
    reading: Reading
    labels: Tensor


@torch.no_grad()
def answer(
    probe: Probe, guard: Guard, task: Task[Any], images: Tensor
) -> tuple[Predictions, Reading]:
    """Return a batch's predictions, and its reading on the CPU. Probabilities are the guard's."""
    forward, reading = probe.observe(images)
    probabilities = log_probabilities(reading.draws, guard.temperature).exp()
    predictions = task.predict(probe.network, forward) | {"probabilities": probabilities}
    return predictions, reading.on_cpu()


def score(probe: Probe, guard: Guard, task: Task[Any], examples: Examples) -> Scored:
    """Return the examples' metric state, reading and labels."""
    readings, labels = [], []

    def scored() -> Iterator[tuple[Predictions, Batch]]:
        for batch in batches(task, examples, probe.device):
            predictions, reading = answer(probe, guard, task, batch.images)
            readings.append(reading)
            labels.append(batch.labels.cpu())
            yield predictions, batch

    metric_state = task.metric_state(scored())
    if not readings:
        return Scored(metric_state, *probe.read_labelled(task, examples))
    return Scored(metric_state, joined(readings), torch.cat(labels))
