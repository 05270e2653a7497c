"""`fedwild inspect`: check a data set without training."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedwild.data.limits import MAX_IMAGE_SIZE
from fedwild.errors import FedWildError, InputError


def inspect(
    path: Annotated[
        str | None, typer.Argument(help="A folder, zip or manifest, as for data.path.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[data.KEY=VALUE]...", help="How to read it, as for a run."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="Read the data for this task. Unset: told from the layout.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(help="Write a contact sheet to this new PNG file.")
    ] = None,
    image_size: Annotated[
        int | None,
        typer.Option(min=8, max=MAX_IMAGE_SIZE, help="As data.image_size. Unset: the task's own."),
    ] = None,
    superlink: Annotated[
        str | None,
        typer.Option(
            help="Ask this deployment's sites, and show the plan. Give overrides, no path."
        ),
    ] = None,
) -> None:
    """Check a data set without training: counts, damaged files, faults and duplicates."""
    if superlink:
        words = [*filter(None, [path]), *(settings or ())]
        if sheet or image_size or any("=" not in word for word in words):
            raise InputError(
                "With --superlink each site reads its own data, and shows no image. Give only "
                "overrides, such as recipe=secure."
            )
        _inspect_deployment(superlink, [f"task={task}"] * bool(task) + words, as_json)
        return
    if path is None:
        raise InputError("Give a folder, zip or manifest. For a deployment, add --superlink NAME.")
    from fedwild.text import print_warning, printable
    from fedwild_cli.inspection.sheet import check_destination, write_sheet
    from fedwild_cli.inspection.text import describe, survey_for_task

    if sheet is not None:
        check_destination(sheet)
    # Messages about the data say `task=NAME`, as a run takes it.
    named = [each for each in settings or () if each.startswith("task=")]
    task = named[-1].removeprefix("task=") if named else task
    settings = [each for each in settings or () if each not in named]
    found, task, others = survey_for_task(path, task, image_size, settings)
    if as_json:
        typer.echo(json.dumps(found.to_json() | {"task": task, "other_tasks": others}, indent=2))
    else:
        typer.echo("\n".join(describe(found, task, others)))
    for warning in found.warnings:
        print_warning(warning)
    if sheet is not None:
        typer.echo(printable(write_sheet(found, sheet, task)), err=True)


def _inspect_deployment(superlink: str, overrides: list[str], as_json: bool) -> None:
    from fedwild_cli.inspection.consortium import describe_sites, survey_deployment

    found = survey_deployment(superlink, overrides)
    typer.echo(json.dumps(found, indent=2) if as_json else "\n".join(describe_sites(found)))
    if not found["sites"]:
        raise FedWildError("No site would take part in this run. Mend the causes above.")
