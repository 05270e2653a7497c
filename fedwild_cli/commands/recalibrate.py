"""`fedwild recalibrate`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwild.text import percent, print_warning, printable, table
from fedwild_cli.commands.options import SiteState


def recalibrate(
    run: Annotated[Path, typer.Argument(help="A finished run's folder. It is not changed.")],
    data: Annotated[
        str,
        typer.Argument(
            help="A random sample of the site's images, labelled, that the model has not trained "
            "on. A test split is spared if there are other images."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the recalibrated model.")],
    domain: Annotated[str | None, typer.Option(help="Which, if the data has several.")] = None,
    keep_detector: Annotated[
        bool, typer.Option("--keep-detector", help="Change the prediction sets, not the flags.")
    ] = False,
    state: SiteState = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Fit a model's thresholds to a new site, from a few of its labelled images."""
    from fedwild.runs.folder import RunFolder
    from fedwild.runs.recalibration import recalibrate_run
    from fedwild_cli.used_images import used_images

    source, target = RunFolder(run), RunFolder(out)
    notes = recalibrate_run(
        source, target, data, domain, keep_detector, print_warning, used_images(source, state)
    )
    print(json.dumps({"format": 1, **notes}) if as_json else "\n".join(_lines(notes, out)))


def _lines(notes: dict[str, Any], out: Path) -> list[str]:
    rows = [
        [
            when.capitalize(),
            percent(notes[when]["coverage"]),
            "n/a" if (size := notes[when]["set_size"]) is None else f"{size:.2f}",
            percent(notes[when]["flagged"]),
            percent(notes[when]["needs_review"]),
        ]
        for when in ("before", "after")
    ]
    header = ["", "Coverage", "Set size", "Flagged", "Needs review"]
    if not (has_sets := notes["after"]["set_size"] is not None):
        header, *rows = ([row[0], row[header.index("Flagged")]] for row in [header, *rows])
    return [
        f"On the {notes['n']} images of {printable(notes['domain'])} that set the thresholds, "
        "so the last row meets its targets by construction:",
        "",
        *table(header, rows),
        "",
        f"The recalibrated model is in {printable(str(out))}. Its "
        f"{'labels' if has_sets else 'predictions'} are unchanged, and its thresholds suit this "
        "site alone.",
    ]
