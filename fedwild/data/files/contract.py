"""What a folder and a zip both offer."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

MISSING = "no such file"


class Unreadable(Exception):
    """One file cannot be used. The message says why, without naming the file."""


class Files(Protocol):
    """Files named by relative paths with forward slashes."""

    location: Path

    def walk(self) -> Iterator[str]:
        """Yield every file, and every folder with a final slash."""

    def stamp(self, path: str) -> str | None:
        """Return a text that changes when the file does, or None if there is no such file."""

    def open(self, path: str, limit: int) -> BinaryIO:
        """Open a file of at most `limit` bytes, or raise Unreadable."""

    def respell(self, path: str) -> str:
        """Return the file's own spelling of a path that differs in case, padding or Unicode."""


def check_size(size: int, limit: int) -> None:
    """Refuse a file by its size, before reading it."""
    if size == 0:
        raise Unreadable("empty file")
    if size > limit:
        raise Unreadable(f"{size:,} bytes, above the limit of {limit:,}")
