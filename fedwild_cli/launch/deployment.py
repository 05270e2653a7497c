"""Runs on a deployment's SuperLink. The run's folder is on the server.

With `--superlink`, `--out` is a folder on the server, relative to its kit. Under Docker and
systemd, keep it in `runs/`. Each site's policy takes the place of `data.path`, `sites.levels` and
`privacy.budget`. `data.holdout` names a domain whose sites only score the model, and
`data.holdout=null` drops the one in a simulation's config.

Ctrl-C only stops following the run, and `flwr log ID deployment` follows it again.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedwild.config.schema import Config
from fedwild.errors import FedWildError
from fedwild.planning.compose import compose_config
from fedwild.planning.overrides import parse_overrides
from fedwild.runs.folder import RunFolder
from fedwild_cli.launch.app_folder import bundle_app
from fedwild_cli.launch.control import Control, Unreachable, require_room_for_superlink
from fedwild_cli.launch.display import Display
from fedwild_cli.launch.flower_run import CutShort, follow
from server_app.reporting import Event


def run_deployed(
    name: str,
    overrides: Sequence[str],
    base: Config | None,
    out: Path | None,
    *,
    resume: bool,
    detach: bool,
) -> None:
    """Queue a run on the named SuperLink. Then follow it or, if detached, print its ID."""
    with Display() as display:
        if (resume and base is None) or parse_overrides(overrides).get("start_from"):
            # Only the server has the stored run that these overrides apply to.
            settings = {"overrides": shlex.join(overrides), "out": _on_server(out, "continued")}
            if base is not None:
                settings["config"] = json.dumps(base.for_deployment().to_document())
        else:
            settings = _settings(compose_config(overrides, base), out, display)
        control = Control(name)
        ahead = sum(each.status in ("queued", "running") for each in control.runs())
        run = control.submit(bundle_app(), {**settings, "resume": resume})
        place = f"It is queued behind {ahead} more." if ahead else "It starts now."
        display.show(Event("progress", f"Run {run} writes to {settings['out']}. {place}"))
        if detach:
            display.show(Event("result", run))
        else:
            _follow(control, run, settings["out"], display)


def answer_to(control: Control, settings: Mapping[str, str | bool]) -> dict[str, Any]:
    """Queue a run that only asks the sites something, and return its one result."""
    results = []

    def keep_or_show(event: Event) -> None:
        if event.kind == "result":
            results.append(event.text)
        else:
            display.show(event)

    with Display() as display:
        ahead = sum(each.status in ("queued", "running") for each in control.runs())
        check = control.submit(bundle_app(), settings)
        if ahead:
            display.show(Event("progress", f"The check, run {check}, is behind {ahead} more."))
        with display.awaiting("the server and the sites"):
            follow(control.log(check), keep_or_show)
    return dict(json.loads("".join(results)))


def _settings(config: Config, out: Path | None, display: Display) -> dict[str, str]:
    if config.data.path or config.data.ood:
        text = "A deployment ignores data.path and data.ood: each site's policy names its data."
        display.show(Event("warning", text))
    return {
        "config": json.dumps(config.for_deployment().to_document()),
        "out": _on_server(out, config.recipe),
    }


def _on_server(out: Path | None, kind: str) -> str:
    return str(out or Path("runs") / RunFolder.named_by_time(kind).path.name)


def _follow(control: Control, run: str, out: str, display: Display) -> None:
    superlink = shlex.join(["--superlink", control.name])
    remedy = f"To continue it: fedwild run {superlink} --resume {shlex.join(['--out', out])}"
    try:
        with display.awaiting("the server"):
            follow(control.log(run), display.show)
    except KeyboardInterrupt:
        text = f"The run goes on at the server. To end it: fedwild stop {run} {superlink}"
        display.show(Event("progress", text))
        raise
    except Unreachable:
        raise FedWildError(
            "Lost the connection to the SuperLink. Once it is back, `fedwild runs` shows what "
            f"became of run {run}. Finished rounds are kept.\n{remedy}"
        ) from None
    except CutShort:
        require_room_for_superlink()
        if any(each.id == run and each.status == "stopped" for each in control.runs()):
            raise FedWildError(
                f"Run {run} was stopped. Finished rounds are kept.\n{remedy}"
            ) from None
        raise
