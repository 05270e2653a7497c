"""The `fedwild` command. Internal."""

import sys
from pathlib import Path

# Plug-ins are loaded by their paths, so a user's models.py on PYTHONPATH need not hide ours.
_ROOT = Path(__file__).resolve().parent.parent
sys.path.sort(
    key=lambda entry: (
        Path(entry).resolve() != _ROOT
        and any(
            (Path(entry) / name).exists()
            for package in ("models", "strategies", "server_app", "client_app")
            for name in (f"{package}.py", f"{package}/__init__.py")
        )
    )
)
