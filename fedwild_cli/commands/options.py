"""Options that several commands have."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError

Adapt = Annotated[
    str | None,
    typer.Option(
        metavar="METHOD",
        help="First adapt to these images, without labels: bn_adapt, fedicon or none. "
        "Default: as the run's recipe does.",
    ),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", help="A run's config.yaml, or your own YAML file of settings."),
]
SiteState = Annotated[
    Path | None,
    typer.Option(
        "--state",
        metavar="DIR",
        help="At a deployed site: its state folder, which knows the images that the run used.",
    ),
]


def listed(given: list[str] | None) -> list[str]:
    """Return a list flag's items. It may be repeated, and splits at commas as CSV does."""
    lines = (" ".join(each.splitlines()) for each in given or ())
    rows = (next(csv.reader([line], skipinitialspace=True)) for line in lines)
    items = [item.strip() for row in rows for item in row]
    if "" in items:
        raise InputError(f"The list '{','.join(items)}' has an empty item. Remove the stray comma.")
    return items
