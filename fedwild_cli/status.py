"""Finds out what a run, a deployment or one site is doing now.

| State | The site |
|---|---|
| `connected` | Is waiting for its next request |
| `reading`, `encoding`, `training`, `computing`, `scoring` | Is working on a request |
| `late` | Missed the deadline, and is not asked again until it is free |
| `refusing`, `rejected` | Declined its last request, or gave an unusable reply |
| `offline` | Is not connected |

The time left comes from the plan's rough estimate, and then from the pace of the rounds. It is left
out once a run has outlasted it. A run's folder may be a simulated one. In a site's kit, the command
also says why the site last refused a request and, in a long step, the time left for the images at
hand.
"""

import os
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from client_app.activity import Activity
from client_app.policy import RESULTS, load_policy
from fedwild.documents import Notes
from fedwild.errors import InputError
from fedwild.runs.folder import RunFolder
from fedwild.text import duration, printable, table
from fedwild_cli.launch.control import Control
from fedwild_cli.serving.connection import Connection, first_fault
from fedwild_cli.serving.flower_command import FlowerCommand, load_kit_variables
from server_app.status import read_status

NOTHING: Notes = {"format": 1, "folder": None, "status": None, "step": None, "seconds_left": None}


def status_of(path: Path | None, superlink: str) -> Notes:
    """Return what `fedwild status --json` prints."""
    if path is None:
        return _of_deployment(Control(superlink))
    if (folder := RunFolder(path)).summary_file.exists():
        return _of_run(folder)
    if not (path / "start.sh").exists():
        raise InputError(f"{path} has no summary.json or start.sh. Give a run's folder, or a kit.")
    with chdir(path):
        if (command := FlowerCommand.of_kit()).is_server:
            os.environ.setdefault("FLWR_HOME", str(Path("state").absolute()))
            return _of_deployment(Control(superlink))
        load_kit_variables()
        return _of_site(command)


def _of_run(folder: RunFolder) -> Notes:
    about = NOTHING | {"folder": str(folder.path), "status": folder.summary()["status"]}
    if about["status"] != "running":
        return about | {"sites": {}}
    live = read_status(folder)
    return about | {"step": live["step"], "seconds_left": _left(live), "sites": live["sites"]}


def _of_deployment(control: Control) -> Notes:
    found: Notes = NOTHING | {"sites": {}}
    runs = control.runs()
    for run in (each for each in runs if each.status == "running" and each.out):
        if (folder := RunFolder(control.kit / run.out)).summary_file.exists():
            found = _of_run(folder) | {"id": run.id}
    sites = {
        name: found["sites"].get(name, {"state": "connected", "reason": None})
        if is_online
        else {"state": "offline", "reason": "`fedwild doctor` at the site can say why"}
        for name, is_online in control.sites_online().items()
    }
    return found | {"sites": sites, "queued": sum(each.status == "queued" for each in runs)}


def _of_site(command: FlowerCommand) -> Notes:
    policy = load_policy(command.policy_file)
    now = Activity(policy.state).read()
    state, reason = now.get("state", "connected"), now.get("reason")
    if not command.is_listening():
        state, reason, now = (
            "offline",
            "Its service is not running. Start it, as with start.sh.",
            {},
        )
    elif fault := first_fault(Connection(command.options).network_checks()):
        state, reason, now = "offline", fault, {}
    results = [each.parent for each in (policy.state / RESULTS).glob("*/results.json")]
    latest = max(results, key=lambda each: each.stat().st_mtime, default=None)
    is_busy = state not in ("connected", "offline", "refusing")
    return NOTHING | {
        "step": f"Round {now['round']}, {now['step']}" if is_busy else None,
        "seconds_left": _left(now),
        "sites": {policy.name: {"state": state, "reason": reason}},
        "results": latest and str(latest),
    }


def _left(said: Notes) -> float | None:
    """A run that has outlasted its estimate has none."""
    left = (said.get("ends_at") or 0) - time.time()
    return round(left) if left > 0 else None


def status_lines(status: Notes) -> Iterator[str]:
    """Yield the status as the terminal shows it."""
    if status["folder"]:
        yield printable(f"The run in {status['folder']} is {status['status']}.")
    elif "queued" in status:
        yield "No run is under way."
    if status["step"]:
        yield printable(status["step"])
    if status["seconds_left"]:
        yield f"About {duration(status['seconds_left'])} left."
    if status.get("queued"):
        yield f"{status['queued']} more in the queue."
    if rows := [[name, s["state"], s["reason"] or ""] for name, s in status["sites"].items()]:
        yield from table(["Site", "State", "Reason"], rows)
    if status.get("results"):
        yield printable(f"The latest model and the site's own results are in {status['results']}")
