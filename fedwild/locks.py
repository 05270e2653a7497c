"""The two kinds of file lock that `filelock` lacks: shared ones, and a look at another's lock.

Unix has both, and every release must use the same ones there to see the others'. Elsewhere they
are made of exclusive locks.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]


def is_locked(path: Path) -> bool:
    """Say whether a `FileLock` is held. It writes nothing that lasts, and may lack the right to."""
    try:
        with path.open("rb") as file:
            if fcntl:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
        with FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError | Timeout)


class ByteLocks:
    """Numbered locks, each one byte of a file. Closing any descriptor of it drops them all."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("r+b")

    def share(self, number: int) -> None:
        """Hold a lock, along with any other processes, until this one ends."""
        fcntl.lockf(self._file, fcntl.LOCK_SH, 1, number)

    @contextmanager
    def exclusive(self, number: int) -> Iterator[None]:
        """Hold a lock alone and then let go of it, or raise OSError if another process has it."""
        fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, number)


class FolderLocks:
    """The same as `ByteLocks`, with a locked file for each number and each process that has it."""

    def __init__(self, path: Path) -> None:
        self._folder, self._name = path.with_suffix(".locks"), uuid.uuid4().hex
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._shared: dict[int, BaseFileLock] = {}

    def share(self, number: int) -> None:
        with self._turn():
            if number not in self._shared:
                own = FileLock(self._folder / f"{number}.{self._name}", thread_local=False)
                own.acquire()
                self._shared[number] = own

    @contextmanager
    def exclusive(self, number: int) -> Iterator[None]:
        with self._turn():
            if own := self._shared.pop(number, None):
                own.release()
            for path in self._folder.glob(f"{number}.*"):
                if is_locked(path):
                    raise Timeout(str(path))
                path.unlink(missing_ok=True)
            yield

    def _turn(self) -> BaseFileLock:
        return FileLock(self._folder / "turn")


def numbered_locks(path: Path) -> ByteLocks | FolderLocks:
    """Return the locks that belong to an existing file. A process must ask only once."""
    return ByteLocks(path) if fcntl else FolderLocks(path)
