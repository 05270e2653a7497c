"""Runs a command so that nothing it starts outlives the process that asked for it.

The supervisor is a process of its own. When its standard input closes, which happens however its
parent ends, it kills every descendant and removes their folder.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def supervised(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], output: int | IO[str]
) -> Iterator["subprocess.Popen[str]"]:
    """Run the command in `folder`, a temporary one that goes with it when the block ends."""
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, str(folder), *command],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # Out of the terminal's reach, so that Ctrl-C cannot interrupt the cleaning up.
        start_new_session=True,
    )
    try:
        yield process
    finally:
        # Not Popen's own context manager, which stops waiting after a Ctrl-C.
        for pipe in filter(None, (process.stdin, process.stdout)):
            pipe.close()
        process.wait()


def _supervise(folder: str, *command: str) -> int:
    if sys.platform == "linux":
        # Flower and Ray detach their children. This makes them ours again when orphaned.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    ended = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        ended.set()

    for wait in (child.wait, lambda: os.read(sys.stdin.fileno(), 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    ended.wait()
    _kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    return 0 if child.returncode == 0 else 1


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    sys.exit(_supervise(*sys.argv[1:]))
