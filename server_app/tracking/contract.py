"""What a tracker is given, and what is asked of it."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fedwild.documents import leaves
from fedwild.runs.summary import Summary

Scalars = dict[str, float]


@dataclass(frozen=True)
class TrackedRun:
    """The run, as a tracker may know it."""

    id: str
    """It stays the same when the run is resumed."""
    folder: Path
    settings: dict[str, Any]
    """The config by dotted keys, without the folders in its paths."""


class Tracker(ABC):
    """A module in `trackers/` names its subclass `TRACKER`, and imports its library in `open`."""

    extra: ClassVar[str]
    """The name of the extra that installs the library, and of the library's module."""

    def __init__(self, run: TrackedRun) -> None:
        self.run = run

    @abstractmethod
    def open(self) -> None:
        """Start, or go on with, the run's record."""

    @abstractmethod
    def log(self, round_number: int, scalars: Scalars) -> None:
        """Record a round."""

    @abstractmethod
    def conclude(self, scalars: Scalars) -> None:
        """Record the finished model's results."""

    @abstractmethod
    def close(self, *, failed: bool) -> None:
        """Write out whatever is pending."""

    def abandon(self) -> None:
        """Let go of files and processes after an error, as far as that is still possible."""
        with suppress(Exception):
            self.close(failed=True)


def round_scalars(line: dict[str, Any]) -> Scalars:
    """Return every number in the line, so that what a method notes is tracked unasked."""
    notes = {key: value for key, value in line.items() if key not in ("format", "round", "seconds")}
    counts = {key: len(line.get(key, ())) for key in ("invited", "contributed")}
    return _numbers(notes | {"sites": counts})


def final_scalars(summary: Summary) -> Scalars:
    """Return the test results by domain and merged, the final validation, and what the run used."""
    domains = {name: score["metrics"] for name, score in summary["domains"].items()}
    groups = {"all_seen": summary["all_seen"], "all_unseen": summary.get("all_unseen")}
    merged = {key: score["metrics"] for key, score in groups.items() if score}
    rest = {"validation": summary["validation"], "total": summary["usage"]}
    return _numbers({"test": domains, **merged, **rest})


def _numbers(document: dict[str, Any]) -> Scalars:
    return {key: value for key, value in leaves(document, "/") if isinstance(value, int | float)}
