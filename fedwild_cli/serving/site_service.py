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

from client_app.policy import APPS_CHECKED, load_policy
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import TaskType
from fedwild.text import print_warning, printable
from fedwild_cli.launch.app_folder import App, installed_app
from fedwild_cli.serving import warm_start
from fedwild_cli.serving.app_runner import Rule
from fedwild_cli.serving.connection import Connection, first_fault
from fedwild_cli.serving.flower_command import FlowerCommand, RuntimeApi, Task, child
from fedwild_cli.serving.proxies import drop_proxies, through

POLL_SECONDS = 0.5


def serve_site(command: FlowerCommand) -> None:
    """Answer the server's messages until the SuperNode ends, then raise."""
    policy_file, key = command.policy_file, command.options.auth_supernode_private_key
    load_policy(policy_file).require_known_channels()
    if key and not key.exists():
        raise InputError(
            f"There is no {key}. Run `fedwild keygen .` in the kit, and send "
            "public-keys.json to the operator."
        )
    command.require_free_port()
    installed, link = installed_app(), Connection(command.options)
    drop_proxies()
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedwild-apps-"))
        os.environ.update({"FLWR_HOME": home, APPS_CHECKED: "1"})
        node = stack.enter_context(child(command.words, subprocess.DEVNULL, **through(link.proxy)))
        # Flower would only say, for ever, that a connection attempt failed.
        if fault := first_fault(link.network_checks()):
            print_warning(f"The site cannot reach the server yet. {fault}")
        api = RuntimeApi(command)
        apps = _Apps(command.address, home, stack)
        while node.poll() is None:
            if apps.is_ready() and (task := api.take(*TaskType)):
                apps.start(task, rule_for(task, policy_file, installed))
            else:
                time.sleep(POLL_SECONDS)
    cause = first_fault(link.checks()) or (
        "If it could not be activated, its key is in use elsewhere, or it was killed less than a "
        "minute ago and may start again shortly."
    )
    raise FedWildError(f"The SuperNode ended. {cause}")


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
    """Starts each task's process."""

    def __init__(self, address: str, home: str, stack: ExitStack) -> None:
        self._places, self._ready = {"address": address, "home": home}, Path(home, "ready")
        script, variables = (
            [sys.executable, "-P", warm_start.__file__],
            {warm_start.READY: str(self._ready)},
        )
        self._launcher = stack.enter_context(child(script, subprocess.PIPE, **variables))

    def is_ready(self) -> bool:
        """A task expires 30 s after it is taken, which is sooner than a slow device has torch."""
        # The SuperNode would wait for ever for the reply to a message that nobody took.
        if self._launcher.poll() is not None:
            raise FedWildError("The process that starts apps has died. Start the site again.")
        return self._ready.exists()

    def start(self, task: Task, rule: Rule) -> None:
        arguments = {"token": task.token, "rule": asdict(rule), "parent": self._launcher.pid}
        print(json.dumps(arguments | self._places), file=self._launcher.stdin, flush=True)
