"""Folders that are their owner's alone, and writes that a crash cannot leave half done."""

import json
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

OTHERS = 0o077
_UMASK_LOCK = threading.Lock()
_EARLIER_UMASKS: list[int] = []


@contextmanager
def private_folder(folder: Path, *own: str) -> Iterator[None]:
    """Make the folder, and all that the process creates during the block, the owner's alone.

    If the folder was open to others, what the globs in `own` find in it is closed too.
    """
    # Through the umask, which also binds the files of libraries and plug-ins.
    with _UMASK_LOCK:
        _EARLIER_UMASKS.append(os.umask(OTHERS))
    try:
        _make_durably(folder)
        if not is_private(folder):
            tighten(folder.resolve(), *own, *(f"{each}/**/*" for each in own))
        yield
    finally:
        with _UMASK_LOCK:  # Threads may leave in any order. The last restores the user's.
            os.umask(_EARLIER_UMASKS.pop())


def is_private(path: Path) -> bool:
    """Say whether only its owner has any right to a file or folder."""
    return not path.stat().st_mode & OTHERS


def tighten(path: Path, *globs: str) -> None:
    """Take other users' rights from a path, and from what the globs find in it without a link."""
    found = (each for pattern in globs for each in path.glob(pattern))
    inside = (e for e in found if e.resolve() == path.resolve() / e.relative_to(path))
    for each in [path, *inside]:
        # A mounted volume may be root's. What is written there is private all the same.
        with suppress(OSError):
            if not stat.S_ISLNK(mode := each.lstat().st_mode) and mode & OTHERS:
                each.chmod(stat.S_IMODE(mode) & ~OTHERS)


def _make_durably(folder: Path) -> None:
    if not folder.is_dir():
        _make_durably(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replace `path` with `content`; on any failure the old file stays whole.

    In a private folder, the file is private whatever its `mode`.
    """
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.chmod(mode & ~OTHERS if is_private(path.parent) else mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_json(path: Path, document: Any) -> None:
    """Atomically write strict JSON, which has no NaN."""
    write_atomically(path, (json.dumps(document, indent=2, allow_nan=False) + "\n").encode())


def sync_folder(folder: Path) -> None:
    """Make a folder's list of files durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
