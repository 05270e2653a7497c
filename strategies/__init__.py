"""FedWild's Flower strategies.

The names in `__all__` are public. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from strategies.public import FOOGD, DapperFL, GroupDRO

__all__ = ["FOOGD", "DapperFL", "GroupDRO"]


def __getattr__(name: str) -> Any:
    """Import Flower and PyTorch on first use, so that a wrong config is answered at once."""
    if name not in __all__:
        raise AttributeError(f"module 'strategies' has no attribute {name!r}")
    return getattr(import_module("strategies.public"), name)
