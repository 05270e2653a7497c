"""FedWild: federated computer vision that holds up at sites it has never seen.

The names in `__all__` are public. Every submodule is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedwild.errors import FedWildError, InputError
from fedwild.installation import require_own_packages

if TYPE_CHECKING:
    from fedwild.config.schema import Round
    from fedwild.plugins.contracts import Aggregation, Method, Selector, Task, Workflow
    from fedwild.runs.loaded_model import LoadedModel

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
]
__version__ = "0.1.0"

require_own_packages()


def __getattr__(name: str) -> Any:
    """Import the plug-ins' contracts on first use, so that the command starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'fedwild' has no attribute {name!r}")
    return getattr(import_module("fedwild.plugins.contracts"), name)


def load(run: str | os.PathLike[str], *, adapt: str | None = None) -> "LoadedModel":
    """Return a finished run's model, whose `predict` gives what `fedwild predict` does.

    `adapt` is as `--adapt`: each call of `predict` first adapts a copy to that call's images.
    """
    from fedwild.runs.loaded_model import LoadedModel

    return LoadedModel(run, adapt)
