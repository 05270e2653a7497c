"""`fedwild inspect`: check a data set without training."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedwild.data.limits import MAX_IMAGE_SIZE


def inspect(
    path: Annotated[str, typer.Argument(help="A folder, zip or manifest, as for data.path.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(help="Write a contact sheet to this new PNG file.")
    ] = None,
    image_size: Annotated[
        int, typer.Option(min=8, max=MAX_IMAGE_SIZE, help="As data.image_size.")
    ] = 32,
) -> None:
    """Check a data set without training: counts, damaged files and duplicates."""
    from fedwild.data.options import DataOptions
    from fedwild.data.survey import survey
    from fedwild.text import printable
    from fedwild_cli.inspection.sheet import check_destination, write_sheet
    from fedwild_cli.inspection.text import describe

    if sheet is not None:
        check_destination(sheet)
    found = survey(path, DataOptions(image_size=image_size))
    typer.echo(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(describe(found)))
    for warning in found.warnings:
        typer.echo(printable(f"Warning: {warning}"), err=True)
    if sheet is not None:
        typer.echo(printable(write_sheet(found, sheet)), err=True)
