"""Has the federation make a run's model for a narrower device level.

A slice of the full model has the wrong BatchNorm statistics, detector and thresholds, so a level's
model is a run of its own. It starts from the full model's strongest channels, trains for 40% as
many rounds, and is then calibrated and scored at the sites. With `rounds=0` it is only sliced and
calibrated. A frozen encoder has level 1 only.

- For a simulated run, `--level` does all of that. If the run had DP-SGD, add `dp_sgd.epsilon=EPS`,
  since training again spends more of the budget.
- For a deployed run, give `fedwild run --from RUN model.level=5 rounds=10 without=[dp_descriptors]`
  with `--superlink`, and export the result. Weak sites train all of a model of their own level.
- A single site can add `data.path=IMAGES data.holdout=null` to `--level`. The result suits those
  images alone.

Other commands take `DIR/run` like any run, so `fedwild report RUN DIR/run` shows what narrowing
cost. Its tables give sites' levels relative to its own model. The simulated sites' private state is
kept out of the export, in `RUN/levels/`.
"""

import hashlib
import math
import shlex
from collections.abc import Sequence

from fedwild.config.schema import Config, Trait
from fedwild.errors import InputError
from fedwild.levels import PRUNING_RATIOS
from fedwild.planning.overrides import parse_overrides
from fedwild.runs.folder import RunFolder
from fedwild.runs.summary import total_rounds
from fedwild_cli.launch.simulation import simulate
from server_app.launching import config_for, starting_from

SHARE_OF_ROUNDS = 0.4
"""A slice loses several points until it has trained at its own width."""


def train_level(parent: RunFolder, level: int, overrides: Sequence[str], out: RunFolder) -> None:
    """Run from `parent` at the level into `out`, or go on with the run that is there."""
    if level not in PRUNING_RATIOS:
        raise InputError(f"There is no level {level}. Give one from 1 to {max(PRUNING_RATIOS)}.")
    config = _level_config(parent, level, [*_site_state(parent, out), *overrides])
    resume = out.checkpoint_file.exists() or (
        out.summary_file.exists() and out.summary()["status"] != "failed"
    )
    simulate(config, out, resume=resume)


def _site_state(parent: RunFolder, out: RunFolder) -> list[str]:
    if parent.config().sites.state:
        return []
    # Named after the export, so that an interrupted one finds it again.
    name = hashlib.sha256(bytes(out.path)).hexdigest()[:12]
    return [f"sites.state={parent.levels_folder / name}"]


def _level_config(parent: RunFolder, level: int, overrides: Sequence[str]) -> Config:
    stored, given = parent.config(), parse_overrides(overrides)
    settings = [f"model.level={level}", f"rounds={_rounds(parent)}", *_without_descriptors(stored)]
    if not parent.summary()["simulated"] and "data.path" not in given:
        command = shlex.join(["fedwild", "run", "--from", str(parent.path), *settings])
        raise InputError(
            f"Level {level} needs its own statistics and thresholds, and this run's images are at "
            f"its sites. Have them make it, and export the run that this writes:\n"
            f"{command} --superlink NAME --out DIR\n"
            "Or add data.path=PATH, to use labelled images on this machine."
        )
    base = config_for([starting_from(parent.path), "engine=inprocess", *settings])
    config = config_for([*overrides, f"model.level={level}"], base)
    if config.planned_releases() and not any(key.endswith(".epsilon") for key in given):
        spender = (config.providers(Trait.TRAINS_PRIVATELY) or _spenders(config))[0]
        raise InputError(
            f"Level {level} must be trained and scored on the sites' images, which spends more of "
            f"their privacy budget. Say how much: add {spender}.epsilon=EPS."
        )
    return config


def _rounds(parent: RunFolder) -> int:
    return math.ceil(SHARE_OF_ROUNDS * total_rounds(parent.results()))


def _without_descriptors(config: Config) -> list[str]:
    """Sites need not spend their budget on describing themselves again, unless a method asks."""
    finders = config.providers(Trait.FINDS_DOMAINS)
    override = f"without=[{','.join(finders)}]"
    try:
        config_for([override], config)
    except InputError:
        return []
    return [override] if finders else []


def _spenders(config: Config) -> list[str]:
    return [name for name, card in config.methods.items() if card.planned_releases(config)]
