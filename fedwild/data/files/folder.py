"""Files in a folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fedwild.data.files.contract import MISSING, Unreadable, check_size
from fedwild.data.files.names import by_loose_name, is_leftover, loosely
from fedwild.errors import InputError


class Folder:
    """A folder on disk. Links are followed, except in circles."""

    def __init__(self, location: Path) -> None:
        self.location = location
        self._spellings: dict[Path, dict[str, str]] = {}

    def walk(self) -> Iterator[str]:
        return self._walk("", frozenset())

    def _walk(self, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        folder = (self.location / prefix).resolve()
        if folder in ancestors:
            return
        for name, is_folder in _children(folder):
            if not is_folder:
                yield prefix + name
                continue
            yield f"{prefix}{name}/"
            if not is_leftover(name):
                yield from self._walk(f"{prefix}{name}/", ancestors | {folder})

    def stamp(self, path: str) -> str | None:
        try:
            status = os.stat(os.path.join(self.location, path))  # noqa: PTH116, PTH118 (speed)
        except (OSError, ValueError):
            return None
        # The change time also catches a copy that restores the modification time.
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"

    def open(self, path: str, limit: int) -> BinaryIO:
        file = self.location / path
        if self.stamp(path) is None:
            raise Unreadable(MISSING)
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("not an ordinary file")
        check_size(status.st_size, limit)
        try:
            return file.open("rb")
        except PermissionError:
            raise Unreadable("no permission to read it") from None

    def respell(self, path: str) -> str:
        if self.stamp(path) is not None:
            return path
        found = Path()
        for part in Path(path).parts:
            found /= self._names_in(self.location / found).get(loosely(part), part)
        return path if self.stamp(str(found)) is None else found.as_posix()

    def _names_in(self, folder: Path) -> dict[str, str]:
        if folder not in self._spellings:
            try:
                self._spellings[folder] = by_loose_name(child.name for child in folder.iterdir())
            except (OSError, ValueError):
                return {}
        return self._spellings[folder]


def _children(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((entry.name, entry.is_dir()) for entry in entries)
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Make it readable, or move it away."
        ) from None
