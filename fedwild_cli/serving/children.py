"""Child processes that end with the service."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

PR_SET_PDEATHSIG = 1
SECONDS_TO_LEAVE = 8

Child = subprocess.Popen[str]


@contextmanager
def child(command: Sequence[str], stdin: int = subprocess.DEVNULL) -> Iterator[Child]:
    """Run a command for the length of the block."""
    process = subprocess.Popen(command, stdin=stdin, text=True, preexec_fn=_end_with_parent)
    try:
        yield process
    finally:
        # A SuperNode that says goodbye may rejoin at once. A killed one must wait a minute.
        process.terminate()
        try:
            process.wait(SECONDS_TO_LEAVE)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
