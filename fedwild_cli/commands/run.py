"""`fedwild run` and `fedwild plan`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.text import printable
from fedwild_cli.commands.options import ConfigFile

Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[OVERRIDE]...",
        help="Settings such as data.path=photos, data.holdout=b, effort=thorough, recipe=fedavg.",
    ),
]


def run(
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. Default: a new one under runs/.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    config_file: ConfigFile = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="RUN",
            help="Start from this finished run's model, classes and config. It is left as it is.",
        ),
    ] = None,
    superlink: Annotated[
        str | None,
        typer.Option(help="Run on this deployment from Flower's config.toml. Default: simulate."),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="With --superlink: queue the run and print its ID.")
    ] = False,
) -> None:
    """Train a model in a federation, and score it on every domain.

    Ctrl-C ends a simulation. A deployed run goes on without you, until `fedwild stop`.
    """
    from server_app.launching import starting_from, with_config_file

    if resume and out is None:
        raise InputError("--resume needs the run's folder. Add --out DIR.")
    if detach and not superlink:
        raise InputError("Only a deployment has a queue. Add --superlink NAME, or drop --detach.")
    overrides, base = overrides or [], None
    if start_from:
        overrides = [starting_from(start_from), *overrides]
    if config_file:
        overrides, base = with_config_file(config_file, overrides)
    if base and base.start_from:
        overrides = [starting_from(base.start_from), *overrides]
    if superlink:
        from fedwild_cli.launch.deployment import run_deployed

        run_deployed(superlink, overrides, base, out, resume=resume, detach=detach)
        return
    from fedwild_cli.launch.simulation import simulate_as_asked

    simulate_as_asked(overrides, out, base, resume=resume)


def plan(
    overrides: Overrides = None,
    config_file: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what `fedwild run` would choose for a simulation, and why. Nothing is trained."""
    from server_app.launching import config_for, with_config_file

    overrides, base = overrides or [], None
    if config_file:
        overrides, base = with_config_file(config_file, overrides)
    config = config_for(overrides, base)
    from fedwild_cli.launch.simulation import simulated_plan
    from server_app.planning import plan_lines

    planned, seconds = simulated_plan(config)
    if as_json:
        print(json.dumps(planned.choices, indent=2))
    elif planned.choices:
        print(*map(printable, plan_lines(planned.choices, seconds)), sep="\n")
    else:
        print(f"Nothing is planned: recipe={config.recipe} runs as it stands, with your settings.")
