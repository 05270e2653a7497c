"""A download's files, whether it is still a tar or a zip, or was unpacked. Nothing is written."""

import tarfile
from functools import cached_property
from pathlib import Path, PurePosixPath

from fedwild.data import limits
from fedwild.data.files import Files, Folder, Unreadable, is_leftover, open_files
from fedwild.errors import InputError


class Download:
    """Finds files by the end of their path, since people unpack at different depths."""

    def __init__(self, location: Path) -> None:
        self.location = location
        self._is_tar = location.is_file() and location.suffix.lower() != ".zip"

    def identity(self) -> object:
        """Return a value that changes when the download does."""
        if self.location.is_file():
            return str(self.location), Folder(self.location.parent).stamp(self.location.name)
        return str(self.location), [(name, self._files.stamp(name)) for name in self._names]

    def matching(self, pattern: str) -> list[str]:
        """Return the files whose path ends in this glob pattern."""
        return [name for name in self._names if PurePosixPath(name).match(pattern)]

    def require(self, pattern: str) -> list[str]:
        """Return the matching files, of which there must be some."""
        if names := self.matching(pattern):
            return names
        raise InputError(f"{self.location} holds no {pattern}. Point at the whole download.")

    def read(self, name: str) -> bytes:
        """Return a file's content."""
        try:
            if self._is_tar:
                return self._read_from_tar(name)
            with self._files.open(name, limits.MAX_PRESET_FILE_BYTES) as file:
                return file.read()
        except Unreadable as error:
            raise InputError(f"Cannot read {name}: {error}. Download it again.") from None

    def _read_from_tar(self, name: str) -> bytes:
        with tarfile.open(self.location) as archive:
            member = self._tar_members[name]
            file = archive.extractfile(member)
            if file is None or member.size > limits.MAX_PRESET_FILE_BYTES:
                raise Unreadable(f"above the limit of {limits.MAX_PRESET_FILE_BYTES:,} bytes")
            return file.read()

    @cached_property
    def _files(self) -> Files:
        return open_files(self.location)

    @cached_property
    def _tar_members(self) -> dict[str, tarfile.TarInfo]:
        with tarfile.open(self.location) as archive:
            return {m.name.removeprefix("./"): m for m in archive if m.isfile()}

    @cached_property
    def _names(self) -> list[str]:
        names = self._tar_members if self._is_tar else self._files.walk()
        return sorted(name for name in names if not name.endswith("/") and not is_leftover(name))
