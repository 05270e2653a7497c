"""What `fedwild.run` and `fedwild.load` do. It is the one module that reaches up to the apps."""

import html
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedwild.environment import flower_variables
from fedwild.errors import InputError
from fedwild.runs.folder import RunFolder
from fedwild.runs.loaded_model import LoadedModel

if TYPE_CHECKING:
    from pandas import DataFrame

    from server_app.report.record import Record


class FinishedRun(LoadedModel):
    """A run's model, with its results."""

    def __init__(self, run: str | os.PathLike[str], adapt: str | None = None) -> None:
        super().__init__(run, adapt)
        self._folder = RunFolder(Path(run))
        self.path = self._folder.path

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`."""
        return self._folder.summary()

    @cached_property
    def tables(self) -> dict[str, "DataFrame"]:
        """The tables of `fedwild report --csv`, by name."""
        from pandas import DataFrame

        from server_app.report.csv_tables import TABLES

        return {name: DataFrame(list(rows_of(self._record))) for name, rows_of in TABLES.items()}

    @cached_property
    def _record(self) -> "Record":
        from server_app.report.record import Record

        return Record.load(self._folder)

    def __repr__(self) -> str:
        return f"<FedWild run of task={self.task} in {self.path}>"

    def _repr_html_(self) -> str | None:
        """A notebook shows the report's first answers."""
        from server_app.report.answers import answers

        if self.summary.get("model_only") or self.summary["status"] != "completed":
            return None
        pairs = ((html.escape(q), html.escape(a)) for q, a in answers(self._record))
        return "".join(f"<p><b>{question}</b> {answer}</p>" for question, answer in pairs)


def run(overrides: Sequence[str], out: str | os.PathLike[str] | None, resume: bool) -> FinishedRun:
    """Simulate as `fedwild run` does."""
    from fedwild_cli.launch.simulation import simulate_into
    from server_app.launching import config_to_simulate

    for each in (each for each in overrides if not isinstance(each, str)):
        raise InputError(
            f"Give each override as text of its own, such as 'rounds=3', not {each!r}."
        )
    if resume and out is None:
        raise InputError("Resuming needs the run's folder. Add out=DIR.")
    os.environ.update(flower_variables())
    path = None if out is None else Path(out)
    folder = simulate_into(path, config_to_simulate(overrides, path, resume=resume), resume=resume)
    return FinishedRun(folder.path)
