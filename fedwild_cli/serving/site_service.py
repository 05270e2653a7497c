"""A site's service: its SuperNode, and the check of each app against the site's policy."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click
from flwr.common.config import parse_config_args
from flwr.supercore.constant import TaskType

from client_app.policy import APPS_CHECKED, load_policy
from fedwild.errors import FedWildError, InputError
from fedwild.text import printable
from fedwild_cli.serving import warm_start
from fedwild_cli.serving.children import Child, child
from fedwild_cli.serving.flower_command import FlowerCommand
from fedwild_cli.serving.runtime_api import RuntimeApi, Task

POLL_SECONDS = 0.5


def serve_site(command: FlowerCommand) -> None:
    """Answer the server's messages until the SuperNode ends, then raise."""
    policy_file = _policy_file(command)
    load_policy(policy_file)
    command.require_free_port()
    with ExitStack() as stack:
        # Flower reuses an unpacked app by 8 digits of its hash, so none may outlive the service.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedwild-apps-"))
        os.environ.update({"FLWR_HOME": home, APPS_CHECKED: "1"})
        node = stack.enter_context(child(command.words))
        api = RuntimeApi(command)
        apps = _Apps(api, stack)
        while node.poll() is None:
            apps.require_alive()
            if (task := api.take(*TaskType)) is None:
                time.sleep(POLL_SECONDS)
            elif objection := objection_to(task, policy_file):
                print(printable(f"Refused the app {task.app_hash}: {objection}"), file=sys.stderr)
                api.refuse_app(task)
            else:
                apps.start(task)
    raise FedWildError(
        "The SuperNode ended; its reason is above. If it could not be activated, either its key "
        "is not registered, or it was killed less than a minute ago and may start again shortly."
    )


def objection_to(task: Task, policy_file: Path) -> str | None:
    """Return why a task must not start, if it must not."""
    if task.kind != TaskType.CLIENT_APP:
        return "it is not a ClientApp."
    try:
        apps = load_policy(policy_file).apps
    except InputError as error:
        return str(error)
    if apps is not None and task.app_hash not in apps:
        return f"it is not among the `apps` of {policy_file}."
    return None


class _Apps:
    """Starts accepted apps. A site that has had no message yet does not hold torch in memory."""

    def __init__(self, api: RuntimeApi, stack: ExitStack) -> None:
        self._api, self._stack = api, stack
        self._launcher: Child | None = None

    def start(self, task: Task) -> None:
        if self._launcher is None:
            script = [sys.executable, "-P", warm_start.__file__]
            self._launcher = self._stack.enter_context(child(script, subprocess.PIPE))
        arguments = self._api.arguments_for(task, self._launcher.pid)
        print(json.dumps(arguments), file=self._launcher.stdin, flush=True)

    def require_alive(self) -> None:
        # The SuperNode would wait for ever for the reply to a message that nobody took.
        if self._launcher is not None and self._launcher.poll() is not None:
            raise FedWildError("The process that starts apps has died. Start the site again.")


def _policy_file(command: FlowerCommand) -> Path:
    try:
        return Path(str(parse_config_args([command.node_config])["policy"]))
    except (KeyError, OSError, click.ClickException):
        raise InputError("The site has no policy. Add --node-config 'policy=\"FILE\"'.") from None
