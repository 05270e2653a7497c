"""`fedwild report`"""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="A finished run's folder, or several to compare."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The page to write. Default: the run's report.html, or comparison.html."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(help="Also write CSV tables, into this new or empty folder.")
    ] = None,
    samples: Annotated[
        bool, typer.Option(help="Show the run's pictures of test images, if it has any.")
    ] = True,
) -> None:
    """Rebuild a run's report from its stored files, or compare runs with the first."""
    from fedwild_cli.reports import write_reports

    write_reports(runs, out, csv, samples=samples)
