"""Lays the installed packages out as a Flower app, since a wheel has no project folder."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import tomli_w

from fedwild import __version__, flower_internals
from fedwild.installation import APP_PACKAGES, ROOT

FLOWER_APP: dict[str, Any] = {
    "publisher": "fedwild",
    "fab-include": [
        f"/{package}/**/*.{'yaml' if package == 'conf' else 'py'}" for package in APP_PACKAGES
    ],
    "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
    "config": {"overrides": "", "config": "", "out": "", "resume": False, "monitor": ""},
}


def write_app_folder(parent: Path) -> Path:
    """Return a new folder under `parent` that `flwr run` accepts."""
    app = parent / "fedwild"
    for package in APP_PACKAGES:
        shutil.copytree(ROOT / package, app / package, ignore=shutil.ignore_patterns("__pycache__"))
    project = {
        "name": "fedwild",
        "version": __version__,
        "description": "",
        "license": "Apache-2.0",
    }
    document = {"project": project, "tool": {"flwr": {"app": FLOWER_APP}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(document))
    return app


def bundle_app() -> bytes:
    """Return the app as sites receive it. The same code always gives the same bytes."""
    with tempfile.TemporaryDirectory(prefix="fedwild-") as folder:
        return bytes(flower_internals.build_fab_from_disk(write_app_folder(Path(folder))))
