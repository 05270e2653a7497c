"""A study's folder, which one command at a time may write to."""

import json
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from filelock import FileLock, Timeout

from fedwild.errors import FedWildError, InputError
from fedwild.runs.folder import RunFolder, require_format
from fedwild.storage import private_folder, write_atomically, write_json
from fedwild.text import printable

FORMAT = 1
Kind = Literal["holdout", "tune"]


class StudyFolder:
    """`summary.json`, the tables beside it, and the study's runs under `runs/`."""

    def __init__(self, path: Path | None, kind: Kind) -> None:
        self.path = (path or RunFolder.named_by_time(kind).path).expanduser().absolute()
        self.kind = kind
        self.summary_file = self.path / "summary.json"

    def run(self, *names: str) -> RunFolder:
        """Return the folder of one of the study's runs. The names may hold any character."""
        return RunFolder(self.path.joinpath("runs", *map(_folder_name, names)))

    def summary(self) -> dict[str, Any] | None:
        """Return the summary, or None for a new study. Raise if something else is here."""
        if not self.summary_file.is_file():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise InputError(f"{self.path} is in use. Give --out a new or empty folder.")
            return None
        try:
            summary: dict[str, Any] = json.loads(self.summary_file.read_bytes())
            kind = summary.get("study")
        except (ValueError, AttributeError):
            raise InputError(f"{self.summary_file} is damaged. Restore it from a copy.") from None
        if kind != self.kind:
            held = f"a study by `fedwild {kind}`" if kind else "a single run"
            raise InputError(f"{self.path} holds {held}. Give --out a new or empty folder.")
        require_format(summary.get("format"), self.summary_file)
        return summary

    def write(self, contents: dict[str, Any], tables: dict[str, str]) -> None:
        """Replace the summary, and the tables by their file names."""
        try:
            write_json(self.summary_file, contents)
            for name, text in tables.items():
                write_atomically(self.path / name, text.encode())
        except OSError as error:
            raise FedWildError(
                f"Cannot write to {self.path}: {error.strerror}. Finished runs are kept: mend the "
                "cause, then give the same command again."
            ) from None

    def set_aside(self, names: Iterable[str]) -> Path:
        """Copy the summary and these tables to a new folder under `earlier/`, and return it."""
        folders = (self.path / "earlier" / str(number) for number in count(1))
        folder = next(each for each in folders if not each.exists())
        folder.mkdir(parents=True)
        for name in (self.summary_file.name, *names):
            with suppress(FileNotFoundError):
                shutil.copy(self.path / name, folder)
        return folder

    def heading(self, status: str) -> dict[str, Any]:
        """Return the keys that every study's summary starts with."""
        return {"format": FORMAT, "study": self.kind, "status": status}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other commands and other users out of it."""
        own = ["*"] if self.summary_file.exists() else []
        with ExitStack() as stack:
            try:
                stack.enter_context(private_folder(self.path, *own))
                stack.enter_context(FileLock(self.path / ".lock").acquire(timeout=0))
            except Timeout:
                raise InputError(f"Another command is using {self.path}. Let it finish.") from None
            except OSError as error:
                raise InputError(
                    f"Cannot write to {self.path}: {error.strerror}. Change --out."
                ) from None
            try:
                yield
            except KeyboardInterrupt:
                remedy = f"To go on, give the same command with --out {shlex.quote(str(self.path))}"
                print(printable(f"Stopped. Finished rounds are kept. {remedy}"), file=sys.stderr)
                raise


def _folder_name(name: str) -> str:
    escaped = "".join(char if char.isalnum() else quote(char, safe=" +") for char in name)
    return "%2E" + escaped[1:] if escaped.startswith(".") else escaped
