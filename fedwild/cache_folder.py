"""Keeps a cache folder private and within its size cap, and touches only what FedWild wrote.

An entry is one data set's images, or one encoder's features. A process holds a shared lock on each
entry that it has used until it ends, and an entry is removed only under an exclusive one.
"""

import math
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fedwild.errors import InputError
from fedwild.locks import ByteLocks, FolderLocks, numbered_locks
from fedwild.storage import is_private, private_folder, tighten

CAP_VARIABLE = "FEDWILD_CACHE_GB"
DEFAULT_CAP_GB = 20
LOCK_FILE = ".fedwild-cache.lock"
PARTIAL = ".partial"
_HASH = "[0-9a-f]{16}"


class Kind(NamedTuple):
    """Where a kind's entries lie, and the patterns of their names and of the files in them."""

    folder: str
    name: str
    files: str = ""
    can_be_remade: bool = True
    witness: str = "*"
    """A glob that finds something in every entry."""


KINDS = {
    "images": Kind(
        "images", _HASH, r"pixels\.u8|(index|ragged)\.json|[\w.-]+\.(bin|npy)", witness="pixels.u8"
    ),
    "features": Kind("features", _HASH, r"[0-9a-f]{32}\.safetensors"),
    "converted": Kind("converted", _HASH, r"images\.zip"),
    "near-duplicates": Kind("near-duplicates", _HASH, r"leaders\.npy"),
    "mpii": Kind("mpii", _HASH, r"people\.json"),
    "mask-values": Kind("mask-values", rf"{_HASH}\.json"),
    "demo": Kind("", r"demo-\d+", r"(digits/\w+/\d|ood/\w+)/\d{4}\.png"),
    # A stored run may need an encoder whose source is gone, and a site cannot fetch one itself.
    "encoders": Kind("encoders", r"[0-9a-f]{64}\.safetensors", can_be_remade=False),
    "plugins": Kind("plugins", "[0-9a-f]{64}", can_be_remade=False),
}


class Entry(NamedTuple):
    """Something that FedWild wrote, with the time of its last use."""

    path: Path
    kind: str
    size: int
    used: float


@dataclass
class _Usage:
    locks: ByteLocks | FolderLocks
    held: set[int] = field(default_factory=set)
    unchecked_bytes: float = math.inf


def cap_bytes() -> int:
    """Return the size above which a cache loses its least recently used entries."""
    text = os.environ.get(CAP_VARIABLE) or str(DEFAULT_CAP_GB)
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise InputError(f"{CAP_VARIABLE}={text} is not a size. Give gigabytes, as in 50 or 0.5.")
    return int(float(text) * 1e9)


def use(root: Path, entry: Path) -> None:
    """Call this before reading or writing an entry. It then stays until this process ends."""
    cap_bytes()  # A mistake in it is named before the work is done.
    usage = _usage(root)
    usage.locks.share(_lock_of(entry))
    usage.held.add(_lock_of(entry))
    if not entry.parent.is_dir():
        with private_folder(entry.parent):
            return
    with suppress(FileNotFoundError, PermissionError):
        os.utime(entry)


def note_growth(root: Path, written: int) -> None:
    """Evict the least recently used entries if these new bytes take the cache over its cap."""
    usage, cap = _usage(root), cap_bytes()
    usage.unchecked_bytes += written
    if usage.unchecked_bytes < cap / 100:  # Measuring after each of many small entries is slow.
        return
    usage.unchecked_bytes = 0
    found = [each for each in entries(root) if KINDS[each.kind].can_be_remade]
    excess = sum(each.size for each in found) - cap
    for entry in sorted(found, key=lambda each: each.used):
        if excess > 0 and _lock_of(entry.path) not in usage.held and _remove(root, entry.path):
            excess -= entry.size


def clear(root: Path) -> list[Entry]:
    """Remove every entry that can be made again and that no other process uses. Return those."""
    found = [each for each in entries(root) if KINDS[each.kind].can_be_remade]
    found.sort(key=lambda each: each.path.suffix != PARTIAL)  # They are in their entries' way.
    return [each for each in found if _remove(root, each.path)]


def entries(root: Path) -> Iterator[Entry]:
    """Yield what has FedWild's names throughout. The folder may hold anything else besides."""
    for name, kind in KINDS.items():
        for path in list((root / kind.folder).glob("*")):
            with suppress(OSError):  # It went meanwhile, or is another user's.
                if (files := _files_of(path, kind)) is not None:
                    size = sum(each.lstat().st_size for each in files)
                    yield Entry(path, name, size, path.stat().st_mtime)


def _files_of(path: Path, kind: Kind) -> list[Path] | None:
    if path.is_symlink() or not re.fullmatch(kind.name, path.name.removesuffix(PARTIAL)):
        return None
    if not (kind.files and path.is_dir()):
        return [path] if path.is_file() and not kind.files else None
    if path.suffix != PARTIAL and not any(path.glob(kind.witness)):
        return None
    files = [each for each in path.rglob("*") if not each.is_dir()]
    own = re.compile(rf"{kind.files}|\.({kind.files})\.\w+\.tmp")
    return files if all(own.fullmatch(e.relative_to(path).as_posix()) for e in files) else None


def _remove(root: Path, path: Path) -> bool:
    locks, whole = _usage(root).locks, path.with_name(path.name.removesuffix(PARTIAL))
    try:
        with locks.exclusive(_lock_of(path)):
            if path.is_dir():
                # Renamed first, so that a crash leaves no entry that looks whole and is not.
                shutil.rmtree(path.rename(f"{whole}{PARTIAL}"))
            else:
                path.unlink()
            Path(f"{whole}.lock").unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _lock_of(entry: Path) -> int:
    """Return the entry's byte in the lock file. One file serves all, to spare descriptors."""
    return zlib.crc32(entry.name.removesuffix(PARTIAL).encode()) // 2


def _usage(root: Path) -> _Usage:
    lock_file = root.resolve() / LOCK_FILE
    if not root.exists():
        with private_folder(root):
            pass
    if not lock_file.exists():
        _tighten_own(root)
        lock_file.touch(0o600)
    return _opened(root.resolve(), lock_file.stat().st_ino)


@lru_cache(maxsize=16)
def _opened(root: Path, inode: int) -> _Usage:
    """Open the lock file once, since closing any descriptor of it drops this process's locks."""
    if not is_private(root):
        _tighten_own(root)
    return _Usage(numbered_locks(root / LOCK_FILE))


def _tighten_own(root: Path) -> None:
    """Close the entries to other users, and each folder that holds nothing else."""
    own = {root / LOCK_FILE}
    for entry in entries(root):
        own |= {entry.path, Path(f"{entry.path}.lock")}
        tighten(entry.path, "**/*")
    for path in own:
        tighten(path)
    for folder in [*(root / kind.folder for kind in KINDS.values() if kind.folder), root]:
        if own.issuperset(folder.glob("*")):
            tighten(folder)
            own.add(folder)
