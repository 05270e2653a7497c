"""Passes a run's figures to the trackers that its config names. None of them can fail the run."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Self

from fedwild.config.schema import Config
from fedwild.discovery import load_part
from fedwild.errors import missing_extra
from fedwild.runs.folder import RunFolder
from fedwild.runs.summary import Summary
from server_app.settings import by_dotted_keys, shareable
from server_app.tracking.contract import TrackedRun, Tracker, final_scalars, round_scalars


def require_trackers(names: Sequence[str]) -> dict[str, type[Tracker]]:
    """Return the trackers' types, or raise InputError for one that is unknown or not installed."""
    types = {
        name: load_part("server_app.tracking.trackers", name, "tracker").TRACKER for name in names
    }
    for name, tracker in types.items():
        if find_spec(tracker.extra) is None:
            raise missing_extra(f"trackers=[{name}]", tracker.extra)
    return types


class Tracking:
    """The run's trackers as one. One that fails is dropped, with a warning."""

    def __init__(
        self, run: str, config: Config, folder: RunFolder, warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        tracked = TrackedRun(run, folder.path, shareable(by_dotted_keys(config.to_document())))
        self._trackers = {
            name: tracker(tracked) for name, tracker in require_trackers(config.trackers).items()
        }

    def __enter__(self) -> Self:
        self._each(lambda tracker: tracker.open())
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._each(lambda tracker: tracker.close(failed=failure is not None))

    def round(self, line: dict[str, Any]) -> None:
        """Pass on a round's line of `metrics.jsonl`."""
        self._each(lambda tracker: tracker.log(line["round"], round_scalars(line)))

    def result(self, summary: Summary) -> None:
        """Pass on the finished run's figures."""
        self._each(lambda tracker: tracker.conclude(final_scalars(summary)))

    def _each(self, act: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                act(tracker)
            except Exception as error:
                del self._trackers[name]
                tracker.abandon()
                self._warn(
                    f"The {name} tracker failed, and the run goes on without it. metrics.jsonl "
                    f"and summary.json have every figure. {type(error).__name__}: {error}"
                )
