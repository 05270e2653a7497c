"""Compares two models on the same images, for tasks whose metric is no mean over images."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedwild.data.contract import Examples
from fedwild.data.domain import Selected
from fedwild.messages.wire import Channel, add_into
from fedwild.training.task import Task, metric_state_of
from models.network import Network

GROUPS = 10


class Comparison(NamedTuple):
    """Two models' headline metrics, and the standard error of their difference."""

    before: float
    after: float
    error: float
    groups: int


def compared(
    task: Task[Any], models: tuple[Network, Network], examples: Examples, units: NDArray[np.uint64]
) -> Comparison | None:
    """Leave out each tenth of the patients in turn (the jackknife). None if that is undefined."""
    group_of = np.unique(units, return_inverse=True)[1] % GROUPS
    groups = [np.flatnonzero(group_of == each) for each in np.unique(group_of)]
    parts = [Selected(examples, rows, examples.labels[rows]) for rows in groups]
    figures = []
    for model in models:
        states = [metric_state_of(model, task, each) for each in parts]
        kept = [states, *(states[:at] + states[at + 1 :] for at in range(len(states)))]
        figures.append([_headline(task, each) for each in kept])
    if not np.isfinite(scores := np.array(figures, float)).all():
        return None
    error = np.sqrt((len(parts) - 1) * (scores[1, 1:] - scores[0, 1:]).var())
    return Comparison(float(scores[0, 0]), float(scores[1, 0]), float(error), len(parts))


def _headline(task: Task[Any], states: list[Channel]) -> float | None:
    total = task.empty_metric_state()
    for each in states:
        add_into(total, each)
    return task.metrics(total)[task.headline]
