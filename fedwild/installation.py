"""Where FedWild's top-level packages are, and whether a user's modules hide them."""

from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
APP_PACKAGES = ("server_app", "client_app", "strategies", "fedwild", "models", "conf")
# conf/ is read by its path, so no other `conf` can hide it.
IMPORTED_PACKAGES = ("server_app", "client_app", "strategies", "models")


def require_own_packages() -> None:
    """Raise ImportError, naming the file, if another module has one of our packages' names."""
    for name in IMPORTED_PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != ROOT / name:
            raise ImportError(
                f"{spec.origin} hides FedWild's own '{name}' package. Rename it, or run Python "
                "from another folder or with -P."
            )
