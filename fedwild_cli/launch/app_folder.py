"""The installed packages as a Flower app, and the hash by which a site knows an app."""

import hashlib
import json
import re
import shutil
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import tomli_w

from fedwild import __version__, flower_internals
from fedwild.installation import APP_PACKAGES, ROOT

PROJECT, MANIFEST = "pyproject.toml", ".info/CONTENT"
LARGEST_APP = 64 * 2**20
FLOWER_APP: dict[str, Any] = {
    "publisher": "fedwild",
    "fab-include": [
        f"/{package}/**/*.{'yaml' if package == 'conf' else 'py'}" for package in APP_PACKAGES
    ],
    "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
    "config": {
        "overrides": "",
        "config": "",
        "out": "",
        "resume": False,
        "monitor": "",
        "inspect": False,
    },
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


@dataclass(frozen=True)
class App:
    """A bundle, as far as it can act at a site: its files, and which object in them is started."""

    version: str
    files: dict[str, bytes]
    entry: str

    @classmethod
    def read(cls, bundle: bytes) -> Self:
        """Read a bundle in memory. Of its pyproject.toml, which varies, nothing else is used."""
        with ZipFile(BytesIO(bundle)) as archive:
            entries = [each for each in archive.infolist() if not each.is_dir()]
            if sum(each.file_size for each in entries) > LARGEST_APP:
                raise ValueError("The app is too large.")
            files = {each.filename: archive.read(each) for each in entries}
        files.pop(MANIFEST, None)
        project = tomllib.loads(files.pop(PROJECT).decode())
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in files):
            raise ValueError("The app has a file outside its own folder.")
        version = re.sub(r"[^\w.+-]", "?", str(project["project"]["version"]))[:32]
        return cls(version, files, project["tool"]["flwr"]["app"]["components"]["clientapp"])

    @property
    def hash(self) -> str:
        """The same for the same code, however it was bundled."""
        digests = {name: hashlib.sha256(each).hexdigest() for name, each in self.files.items()}
        content = json.dumps([self.entry, digests], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def __str__(self) -> str:
        return f"version {self.version} (app {self.hash})"

    def unpacked(self, parent: Path) -> Path:
        """Return a folder with exactly the files that were hashed."""
        if not (folder := parent / self.hash).exists():
            draft = Path(tempfile.mkdtemp(dir=parent))
            for name, content in self.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            draft.rename(folder)
        return folder


@cache
def installed_app() -> App:
    """Return this installation's app, by whose hash both sides know that they run the same code."""
    return App.read(bundle_app())
