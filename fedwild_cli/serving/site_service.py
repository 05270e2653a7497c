"""A site's service: its SuperNode, and the check of each app against the site's policy."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import click

from client_app.policy import APPS_CHECKED, load_policy
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import TaskType, parse_config_args
from fedwild.text import printable
from fedwild_cli.launch.app_folder import bundle_app
from fedwild_cli.serving import warm_start
from fedwild_cli.serving.app_runner import App, Rule
from fedwild_cli.serving.flower_command import Child, FlowerCommand, RuntimeApi, Task, child

POLL_SECONDS = 0.5


def serve_site(command: FlowerCommand) -> None:
    """Answer the server's messages until the SuperNode ends, then raise."""
    policy_file = _policy_file(command)
    load_policy(policy_file).require_known_channels()
    if command.node_key and not command.node_key.exists():
        raise InputError(
            f"There is no {command.node_key}. Run `fedwild keygen .` in the kit, and send "
            "public-keys.json to the operator."
        )
    command.require_free_port()
    installed = App.read(bundle_app())
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedwild-apps-"))
        os.environ.update({"FLWR_HOME": home, APPS_CHECKED: "1"})
        node = stack.enter_context(child(command.words))
        api = RuntimeApi(command)
        apps = _Apps(command.address, home, stack)
        while node.poll() is None:
            apps.require_alive()
            if (task := api.take(*TaskType)) is None:
                time.sleep(POLL_SECONDS)
            else:
                apps.start(task, rule_for(task, policy_file, installed))
    raise FedWildError(
        "The SuperNode ended; its reason is above. If it could not be activated, either its key "
        "is not registered, or it was killed less than a minute ago and may start again shortly."
    )


def rule_for(task: Task, policy_file: Path, installed: App) -> Rule:
    """Return which apps may answer a task, by the policy as it is now."""
    if task.kind != TaskType.CLIENT_APP:
        return Rule([], "It is not a ClientApp.")
    try:
        apps = load_policy(policy_file).apps
    except InputError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return Rule([], "The site's policy file cannot be used. The reason is in its own log.")
    if apps == "any":
        return Rule(None, "")
    if apps == "installed":
        remedy = "Install the same FedWild on both sides, and restart the site."
        return Rule([installed.hash], f"The site runs only its own {installed}. {remedy}")
    return Rule(apps, f"The site has {installed}, and runs only the `apps` that its policy lists.")


class _Apps:
    """Starts each task's process. A site that has had no message does not hold torch in memory."""

    def __init__(self, address: str, home: str, stack: ExitStack) -> None:
        self._places, self._stack = {"address": address, "home": home}, stack
        self._launcher: Child | None = None

    def start(self, task: Task, rule: Rule) -> None:
        if self._launcher is None:
            script = [sys.executable, "-P", warm_start.__file__]
            self._launcher = self._stack.enter_context(child(script, subprocess.PIPE))
        arguments = {"token": task.token, "rule": asdict(rule), "parent": self._launcher.pid}
        print(json.dumps(arguments | self._places), file=self._launcher.stdin, flush=True)

    def require_alive(self) -> None:
        # The SuperNode would wait for ever for the reply to a message that nobody took.
        if self._launcher is not None and self._launcher.poll() is not None:
            raise FedWildError("The process that starts apps has died. Start the site again.")


def _policy_file(command: FlowerCommand) -> Path:
    try:
        return Path(str(parse_config_args([command.node_config])["policy"]))
    except (KeyError, OSError, click.ClickException):
        raise InputError("The site has no policy. Add --node-config 'policy=\"FILE\"'.") from None
