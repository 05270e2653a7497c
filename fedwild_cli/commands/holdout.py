"""`fedwild holdout`"""

import json
import re
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwild.errors import FedWildError, InputError
from fedwild.preloading import preload
from fedwild_cli.commands.options import ConfigFile, listed

MOST_SEEDS = 100
MOST_FAILURES_NAMED = 8


class Format(StrEnum):
    """How the results are printed."""

    TABLE = "table"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"


def holdout(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OVERRIDE]...", help="Settings for every fold, such as data.path=photos."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The study's folder. Default: a new one under runs/.")
    ] = None,
    config_file: ConfigFile = None,
    seeds: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N|A,B", help="How many seeds, or a list. Default: the config's one seed."
        ),
    ] = None,
    recipes: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Recipes to compare. Default: the config's one recipe."),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'NAME: OVERRIDE...'",
            help="Also compare the first recipe with these changes. May be repeated.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What gains are measured from. Default: the first."),
    ] = None,
    domains: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The domains to leave out in turn. Default: all."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="How many folds train at once. Default: one a core, up to four."),
    ] = None,
    output: Annotated[
        Format | None, typer.Option("--format", help="How to print the results. Default: table.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, as --format json.")] = False,
) -> None:
    """Leave each domain out in turn, to see how training does at a site it has never seen.

    The same command goes on where it stopped. More seeds or variants reuse the finished folds.
    """
    preload("fedwild_cli.studies.settings")
    from fedwild_cli.studies.settings import require_valid, with_settings_in

    if as_json and output not in (None, Format.JSON):
        raise InputError(f"--json and --format {output} both choose the output. Keep one.")
    output = output or (Format.JSON if as_json else Format.TABLE)
    ignored = ("data.holdout", "recipe") if recipes else ("data.holdout",)
    shared = with_settings_in(config_file, overrides or [], ignored)
    require_valid(shared)
    from fedwild_cli.studies import holdout_tables
    from fedwild_cli.studies.holdout import run_holdout

    summary = run_holdout(
        out,
        shared,
        _variants(shared, listed(recipes), variant or []),
        seeds=_seeds(",".join(seeds), shared) if seeds else None,
        domains=listed(domains),
        baseline=baseline,
        jobs=jobs,
    )
    render = {
        Format.TABLE: holdout_tables.plain,
        Format.MARKDOWN: holdout_tables.markdown,
        Format.CSV: holdout_tables.comma_separated,
        Format.JSON: lambda summary: json.dumps(summary) + "\n",
    }
    print(render[output](summary), end="")
    _raise_for_failures(summary)


def _variants(shared: list[str], recipes: list[str], described: list[str]) -> dict[str, list[str]]:
    from fedwild.planning.overrides import value_of
    from fedwild_cli.studies.holdout_plan import recipe_in, require_distinct_names

    if recipes and value_of("recipe", shared):
        raise InputError("--recipes and recipe= both choose the recipe. Keep one.")
    named = [(name, [f"recipe={name}"]) for name in recipes] or [(recipe_in(shared), [])]
    named += [(name, [*named[0][1], *own]) for name, own in map(_variant, described)]
    require_distinct_names([name for name, _ in named])
    return dict(named)


def _variant(text: str) -> tuple[str, list[str]]:
    name, _, rest = text.partition(":")
    try:
        words = shlex.split(rest)
    except ValueError as error:
        raise InputError(f"--variant {text}: {error}. Check its quotes.") from None
    if not words:
        raise InputError(
            f"--variant {text}: give a name and overrides, as in --variant 'slow: train.lr=0.01'."
        )
    return name.strip(), words


def _seeds(text: str, shared: list[str]) -> list[int]:
    from fedwild.planning.overrides import key_of
    from fedwild_cli.studies.settings import study_config

    numbers = listed([text.strip("[],")])
    if not numbers or not all(re.fullmatch(r"[0-9]{1,18}", each) for each in numbers):
        raise InputError(f"--seeds {text}: give a count such as 3, or a list such as 0,1,2.")
    if "," in text or "[" in text:
        return [int(each) for each in numbers]
    if not 1 <= (count := int(numbers[0])) <= MOST_SEEDS:
        raise InputError(
            f"--seeds {count}: one number is a count, from 1 to {MOST_SEEDS}. For that one seed, "
            f"write seed={count}."
        )
    first = study_config([each for each in shared if key_of(each) == "seed"]).seed
    return list(range(first, first + count))


def _raise_for_failures(summary: dict[str, Any]) -> None:
    failures = [
        f"{run['path']}: {run['error'].splitlines()[0]}"
        for variant in summary["variants"].values()
        for fold in variant["folds"].values()
        for run in fold["runs"]
        if run["status"] == "failed"
    ]
    if failures:
        heading = f"Failed folds: {len(failures)}. The same command tries them again."
        raise FedWildError("\n".join([heading, *failures[:MOST_FAILURES_NAMED]]))
