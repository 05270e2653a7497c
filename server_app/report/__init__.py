"""`report.html`: what a run found, in one file that opens offline and runs no script."""

from collections.abc import Callable

from fedwild.runs.folder import RunFolder
from fedwild.runs.summary import Summary
from fedwild.storage import write_atomically
from server_app.report.page import run_page
from server_app.report.record import Record


def write_report(folder: RunFolder, summary: Summary, warn: Callable[[str], None]) -> None:
    """Write a run's page. A failure is only a warning, since the run itself is sound."""
    try:
        write_atomically(folder.report_file, run_page(Record.of(folder, summary), warn).encode())
    except Exception as error:
        warn(
            f"report.html could not be written, but the model and summary.json are sound. "
            f"`fedwild report RUN` tries again. {type(error).__name__}: {error}"
        )
