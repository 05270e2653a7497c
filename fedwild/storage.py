"""File writes that a crash or a full disk cannot leave half done, and records that show damage.

Versioned JSON records that carry their own hash, so that damage cannot pass for data.

The hash has no key. It catches accidents and careless edits, not someone who recomputes it.
"""

import hashlib
import json
import os
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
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
        make_folder(folder)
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


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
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
    if not hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


SEALED_FORMAT = 1
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)


class Damaged(Exception):
    """A stored record cannot be trusted. The message says why, and names no path."""


def seal(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with the format's version and a hash over both."""
    record = {"format": SEALED_FORMAT, **fields}
    return {**record, "hash": hashlib.sha256(encode_sealed(record)).hexdigest()}


def encode_sealed(record: Mapping[str, Any]) -> bytes:
    """Return a record as one line of ASCII, with its newline."""
    return _ENCODER.encode(record).encode() + b"\n"


def decode_sealed(line: bytes, what: str, required: Iterable[str] = ()) -> dict[str, Any]:
    """Return the record on `line`, or raise Damaged, in a sentence about `what`."""
    try:
        record = json.loads(line)
        version = record["format"]
        content = {name: value for name, value in record.items() if name != "hash"}
        unchanged = encode_sealed(seal(content)) == line
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Damaged(f"{what} is unreadable") from None
    if not unchanged:
        raise Damaged(f"{what} was changed after it was written")
    if version != SEALED_FORMAT:
        raise Damaged(f"{what} has format {version}, which this version of FedWild cannot read")
    if not all(name in record for name in required):
        raise Damaged(f"{what} was replaced by another kind of record")
    return dict(record)


def read_sealed(path: Path, what: str, required: Iterable[str] = ()) -> dict[str, Any] | None:
    """Return the record in a file, or None if there is no such file."""
    try:
        return decode_sealed(path.read_bytes(), what, required)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Damaged(f"{what} cannot be opened ({error.strerror})") from None


def write_sealed(path: Path, fields: Mapping[str, Any], mode: int = 0o644) -> None:
    """Durably replace a file with one sealed record."""
    make_folder(path.parent)
    write_atomically(path, encode_sealed(seal(fields)), mode)


def overwrite_sealed(path: Path, fields: Mapping[str, Any]) -> None:
    """Replace a record by one that is no shorter, in one write of less than a disk's sector."""
    with path.open("r+b", buffering=0) as file:
        file.write(encode_sealed(seal(fields)))
