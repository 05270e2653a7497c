"""`fedwild tune`"""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwild.errors import FedWildError
from fedwild.preloading import preload
from fedwild.text import percent, printable, table
from fedwild_cli.commands.options import ConfigFile

MOST_TRIALS_SHOWN = 10


def tune(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OVERRIDE]...", help="The untuned config, such as data.path=photos."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The search's folder. Default: a new one under runs/.")
    ] = None,
    config_file: ConfigFile = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'KEY=RANGE'",
            help="uniform(A,B), log(A,B), int(A,B) or choice(A,B,...), as in "
            "'train.lr=log(0.005,0.2)'. May be repeated.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="dapperfl: its four hyper-parameters. Default without --search."
        ),
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials in all, with the untuned one.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Search for settings that do well on the training sites' validation images.

    The same command goes on where it stopped, and a larger --trials searches on.
    """
    preload("fedwild_cli.studies.settings")
    from fedwild_cli.studies.settings import require_valid, with_settings_in

    require_valid(untuned := with_settings_in(config_file, overrides or []))
    from fedwild_cli.studies.search_space import read_space
    from fedwild_cli.studies.tune import Search

    space = read_space(search or [], preset or (None if search else "dapperfl"))
    summary = Search(out, untuned, space).run(trials)
    if summary["best"] is None:
        errors = [f"Trial {each['number']}: {each['error']}" for each in summary["trials"][:1]]
        raise FedWildError("\n".join(["No trial finished.", *(errors or [summary["stopped"]])]))
    print(json.dumps(summary) if as_json else "\n".join(_lines(summary)))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    best, trials = summary["best"], summary["trials"]
    scored = [each for each in trials if each["score"] is not None]
    ranked = sorted(scored, key=lambda each: -each["score"])
    shown = [t for rank, t in enumerate(ranked) if rank < MOST_TRIALS_SHOWN or t["number"] == 0]
    rows = [
        [each["number"] or "untuned", percent(each["score"]), *each["values"].values()]
        for each in shown
    ]
    yield from table(["Trial", f"Validation {best['headline']}", *best["values"]], rows)
    yield ""
    yield from _remarks(summary)
    yield ""
    yield "Best:" if best["number"] else "Nothing beat the untuned config:"
    yield printable(shlex.join(["fedwild", "run", *best["overrides"]]))


def _remarks(summary: dict[str, Any]) -> Iterator[str]:
    if summary["stopped"]:
        yield f"The search ended early. {summary['stopped']}"
    if failed := [str(each["number"]) for each in summary["trials"] if each["status"] == "failed"]:
        yield f"Failed trials: {', '.join(failed)}. summary.json says why."
    yield (
        f"Scores are from one seed and {summary['validation_images']:,} validation images, so the "
        "best is partly luck. Check it with `fedwild holdout --seeds 3 --variant`."
    )
    if epsilon := summary["privacy"]["epsilon"]:
        yield (
            f"The search took a site's epsilon to {epsilon:.3g} at delta "
            f"{summary['privacy']['delta']:g}, for what DP covers in these runs. "
            "The final run adds to that."
        )
