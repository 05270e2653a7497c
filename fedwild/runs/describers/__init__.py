"""Puts a model's tensors into words, numbers and pictures at the file's own size.

A module here defines `DESCRIBER`, which names the keys of a task's predictions that it takes. A
new kind of prediction is a new module.
"""

from typing import Any

from fedwild.discovery import load_part, part_names
from fedwild.runs.describers.contract import Describer
from fedwild.tasks.contract import Predictions, Task

__all__ = ["Describer", "describers_for"]


def describers_for(task: Task[Any], sample: Predictions) -> list[Describer]:
    """Return a describer for each part of predictions like these, in their order."""
    modules = (load_part(__name__, name, "describer") for name in part_names(__name__))
    kinds = [module.DESCRIBER for module in modules if hasattr(module, "DESCRIBER")]
    return [
        kind(key, task, tuple(values.shape[1:]))
        for key, values in sample.items()
        for kind in kinds
        if kind.takes(key, values)
    ]
