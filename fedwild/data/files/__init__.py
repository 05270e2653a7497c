"""Folders and zips behind one read-only interface."""

import os
from pathlib import Path

from fedwild.data.files.archive import Archive
from fedwild.data.files.contract import MISSING, Files, Unreadable
from fedwild.data.files.folder import Folder
from fedwild.data.files.names import is_leftover
from fedwild.errors import InputError

__all__ = [
    "MISSING",
    "Archive",
    "Files",
    "Folder",
    "Unreadable",
    "existing_path",
    "is_leftover",
    "open_files",
]


def existing_path(path: str | Path) -> Path:
    """Return the absolute path, or say that nothing is there."""
    absolute = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    if not os.path.exists(absolute):  # noqa: PTH110 (Path.exists raises on over-long names)
        raise InputError(f"There is no file or folder at {absolute}. Check the path.")
    return absolute


def open_files(path: Path) -> Files:
    """Open a folder or a zip."""
    return Folder(path) if path.is_dir() else Archive(path)
