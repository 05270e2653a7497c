"""Runs on a deployment's SuperLink. The run's folder is on the server."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from fedwild.config.compose import compose_config
from fedwild.config.schema import Config
from fedwild_cli.launch.display import Display
from fedwild_cli.launch.flower_run import SuperLink, submit


def run_deployed(
    name: str, overrides: Sequence[str], base: Config | None, out: Path | None, *, resume: bool
) -> None:
    """Submit a run to the named SuperLink, and follow it."""
    settings: dict[str, str | bool] = {"out": str(out or ""), "resume": resume}
    if resume and base is None:
        # Only the server has the stored config that these overrides apply to.
        settings["overrides"] = shlex.join(overrides)
    else:
        config = compose_config(overrides, base).for_deployed_sites()
        settings["config"] = json.dumps(config.to_document())
    with Display() as display:
        submit(SuperLink(name, dict(os.environ)), settings, display)
