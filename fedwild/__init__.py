"""FedWild: federated computer vision that holds up at sites it has never seen.

The names in `__all__` are public. Every submodule is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedwild.errors import FedWildError, InputError
from fedwild.installation import require_own_packages

if TYPE_CHECKING:
    from fedwild.api import FinishedRun
    from fedwild.config.schema import Round
    from fedwild.plugins.contracts import Aggregation, Method, Selector, Task, Workflow

__all__ = [
    "Aggregation",
    "FedWildError",
    "InputError",
    "Method",
    "Round",
    "Selector",
    "Task",
    "Workflow",
    "__version__",
    "load",
    "run",
]
__version__ = "0.2.0"

require_own_packages()


def __getattr__(name: str) -> Any:
    """Import the plug-ins' contracts on first use, so that the command starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'fedwild' has no attribute {name!r}")
    return getattr(import_module("fedwild.plugins.contracts"), name)


def load(run: str | os.PathLike[str], *, adapt: str | None = None) -> "FinishedRun":
    """Return a finished run's model, whose `predict` gives what `fedwild predict` does.

    `adapt` is as `--adapt`: each call of `predict` first adapts a copy to that call's images.
    """
    from fedwild.api import FinishedRun

    return FinishedRun(run, adapt)


def run(
    *overrides: str, out: str | os.PathLike[str] | None = None, resume: bool = False
) -> "FinishedRun":
    """Simulate a federation as `fedwild run` does, with its overrides, and return `load(out)`."""
    from fedwild import api

    return api.run(overrides, out, resume)
