"""`fedwild run` and `fedwild plan`

Overrides use Hydra's syntax. In zsh, quote those that have brackets.

**`--config`** takes either kind of file. Your own YAML file is read as overrides that come before
those of the command line: `recipe`, `task` and `model` load their presets, and `methods` adds to
the recipe. A run's `config.yaml`, or any file with both `format` and `methods`, is the whole
config. It loads no preset, so the run has just those methods, and missing keys have the code's
defaults. A file cannot bring in code by itself. If it names plug-in files, or if your own file
names a `ray_address`, the command stops and prints the override to add.

**`--resume`** continues from the last finished round, on the stored `plan.json`, and ends with the
weights of an unbroken run. It refuses changed data, and names any changed key that may not change.
A run that was stopped before it wrote its `config.yaml` cannot be resumed, so give its first
command again.

**`--from RUN`**, which sets the key `start_from`, takes RUN's weights, classes, splits and config,
and applies your overrides. The images may have changed, and `summary.json` records the `parent`.

- Another `recipe` brings its own rounds, methods and training settings, and keeps RUN's data and
  model.
- `rounds=0` only fits statistics, detectors and thresholds again, and solves any solved head
  afresh. Further rounds are kept whether or not they help, unless you add
  `methods=[early_stopping]`.
- It refuses another architecture, a `data.holdout` that RUN trained on, a cluster's or a site's own
  model, and new classes unless the recipe is one for those.
- Simulated sites get a copy of RUN's privacy ledgers. Give `sites.state` to make several runs share
  one. With `--superlink`, RUN is a folder on the server.

None of the three brings an `engine`, `ray_address` or `workers` with it, so give those again if you
want them. A planned run's `config.yaml` is that of the model that was kept, so `--config` repeats
that model.
"""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.preloading import preload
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
    preload("server_app.launching")
    from server_app.launching import config_to_simulate, starting_from, with_config_file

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
    config = config_to_simulate(overrides, out, base, resume=resume)
    from fedwild_cli.launch.simulation import simulate_into

    simulate_into(out, config, resume=resume)


def plan(
    overrides: Overrides = None,
    config_file: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what `fedwild run` would choose for a simulation, and why. Nothing is trained."""
    preload("server_app.launching")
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
