"""The server's service: its SuperLink, the queue of runs, and the sites' registrations."""

import os
import sys
import time
from pathlib import Path

from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import SuperLinkConnection, TaskType, write_superlink_connection
from fedwild.text import printable
from fedwild_cli.launch.control import Control, Unreachable
from fedwild_cli.provisioning.registry import Registry, load_registry
from fedwild_cli.serving.flower_command import FlowerCommand, RuntimeApi, child

CONNECTION = "deployment"
POLL_SECONDS = 1.0


def serve_server(command: FlowerCommand, registry_file: Path) -> None:
    """Run submitted runs one at a time, oldest first, until the SuperLink ends. Then raise."""
    load_registry(registry_file)
    command.require_free_port()
    _name_connection(command)
    # At its default level, the SuperLink logs every poll.
    os.environ.setdefault("FLWR_LOG_LEVEL", "WARNING")
    registrar, api = Registrar(registry_file, Control(CONNECTION)), RuntimeApi(command)
    with child(command.words) as superlink:

        def keep_going() -> bool:
            time.sleep(POLL_SECONDS)
            registrar.catch_up()
            return superlink.poll() is None

        while keep_going():
            if task := api.take(TaskType.SERVER_APP):
                with child(["flwr-serverapp", *api.arguments_for(task)]) as run:
                    while keep_going() and run.poll() is None:
                        pass
    raise FedWildError(
        "The SuperLink ended. Start it again, then continue any run that it cut off with --resume."
    )


class Registrar:
    """Keeps the SuperLink's registered keys in step with the registry file."""

    def __init__(self, registry_file: Path, control: Control) -> None:
        self._file, self._control = registry_file, control
        self._applied: Registry | None = None
        self._last_complaint = ""

    def catch_up(self) -> None:
        """Apply the file if it has changed. A damaged file changes nothing."""
        try:
            if (registry := load_registry(self._file)) != self._applied:
                self._apply(registry)
                self._applied, self._last_complaint = registry, ""
        except Unreachable:
            pass
        except FedWildError as error:
            if str(error) != self._last_complaint:
                _say(f"Warning: the registrations are out of date. {error}")
            self._last_complaint = str(error)

    def _apply(self, registry: Registry) -> None:
        registered = self._control.registered_keys()
        # Flower never takes an unregistered key back, so a key that is merely unlisted stays.
        for keys in registry.revoked:
            if (node := registered.get(keys.flower_key())) is not None:
                self._control.unregister(node)
                _say(f"Revoked the key of node {node}.")
        for name, keys in registry.sites.items():
            if keys.flower_key() not in registered:
                self._control.register(name, keys.flower_key())
        _say(f"Registered sites: {', '.join(registry.sites) or 'none'}.")


def _name_connection(command: FlowerCommand) -> None:
    authority = str(command.authority.resolve()) if command.authority else None
    try:
        write_superlink_connection(
            SuperLinkConnection(CONNECTION, command.address, authority, insecure=not authority)
        )
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. Set FLWR_HOME to a writable folder."
        ) from None


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
