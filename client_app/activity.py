"""What a deployed site is doing, kept in its state folder for `fedwild status`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedwild.messages.protocol import Request, doing
from fedwild.storage import write_json

FILE = "activity.json"


class Activity:
    """Without a folder, as in a simulation, nothing is kept."""

    def __init__(self, state: Path | None) -> None:
        self._file = state and state / FILE
        self._now: dict[str, Any] = {}

    @contextmanager
    def working(self, request: Request) -> Iterator[None]:
        """Say that the site answers this request, for the length of the block."""
        about = {"run": request.run, "round": request.round, "step": request.step}
        self._say(about | {"state": doing([request.step])})
        try:
            yield
        finally:
            self._say(about | {"state": "connected"})

    def encoding(self, done: int, total: int, seconds: float) -> None:
        """Say how many of some images have been encoded, and in how long."""
        ends_at = time.time() + seconds * (total - done) / done if done else None
        reason = f"{done:,} of {total:,} images"
        self._say(self._now | {"state": "encoding", "reason": reason, "ends_at": ends_at})

    def refused(self, request: Request, reason: str) -> None:
        """Say why the site declined its last request."""
        self._say({"run": request.run, "state": "refusing", "reason": reason})

    def read(self) -> dict[str, Any]:
        """Return what was last said, which is nothing before the site's first request."""
        return json.loads(self._file.read_bytes()) if self._file and self._file.exists() else {}

    def _say(self, now: dict[str, Any]) -> None:
        self._now = now
        try:
            if self._file:
                write_json(self._file, now | {"at": time.time()})
        except OSError as error:
            print(f"Warning: cannot write {self._file}: {error.strerror}.", file=sys.stderr)
