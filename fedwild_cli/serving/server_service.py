"""The server's service: its SuperLink, the queue of runs, and the sites' registrations."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from fedwild.encoders.hub import CARRIED
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import (
    SuperLinkConnection,
    TaskType,
    fleet_is_http,
    write_superlink_connection,
)
from fedwild.runs.folder import RunFolder
from fedwild.text import print_warning, printable
from fedwild_cli.launch.control import Control, Unreachable
from fedwild_cli.provisioning.registry import Registry, load_registry
from fedwild_cli.provisioning.services import ENCODERS
from fedwild_cli.serving.fleet_proxy import fleet_proxy
from fedwild_cli.serving.flower_command import Complaints, FlowerCommand, RuntimeApi, child

CONNECTION = "deployment"
POLL_SECONDS = 1.0


def serve_server(command: FlowerCommand, registry_file: Path) -> None:
    """Run submitted runs one at a time, oldest first, until the SuperLink ends. Then raise."""
    load_registry(registry_file)
    command.require_free_port()
    _name_connection(command)
    # At its default level, the SuperLink logs every poll.
    os.environ.setdefault("FLWR_LOG_LEVEL", "WARNING")
    use_kit_folders()
    control, api = Control(CONNECTION), RuntimeApi(command)
    registrar = Registrar(registry_file, control)
    with ExitStack() as stack:
        parts = {"nginx": stack.enter_context(fleet_proxy(command))} if fleet_is_http() else {}
        parts["The SuperLink"] = stack.enter_context(child(command.words))

        def keep_going() -> bool:
            time.sleep(POLL_SECONDS)
            registrar.catch_up()
            return all(each.poll() is None for each in parts.values())

        while keep_going() and not registrar.has_reached_superlink:
            pass
        _note_interruptions(_run_folders(control))
        while keep_going():
            if task := api.take(TaskType.SERVER_APP):
                with ExitStack() as running:
                    running.callback(_note_interruptions, _run_folders(control))
                    run = running.enter_context(child(["flwr-serverapp", *api.arguments_for(task)]))
                    while keep_going() and run.poll() is None:
                        pass
        ended = next(name for name, each in parts.items() if each.poll() is not None)
    raise FedWildError(
        f"{ended} ended. Restart the server, then continue any run that it cut off with --resume."
    )


def use_kit_folders() -> None:
    """Take encoders from the kit if it has any, and cache in it if the home is read-only."""
    if any(Path(ENCODERS).glob("*/")):
        os.environ.setdefault(CARRIED, str(Path(ENCODERS).absolute()))
    if not os.access(Path.home(), os.W_OK):
        os.environ.setdefault("FEDWILD_CACHE", str(Path("state/cache").absolute()))
        if not (Path.home() / ".cache/huggingface").exists():
            os.environ.setdefault("HF_HOME", str(Path("state/hub").absolute()))


def _run_folders(control: Control) -> list[RunFolder]:
    try:
        return [RunFolder(Path(run.out)) for run in control.runs() if run.out]
    except FedWildError as error:
        print_warning(f"The summaries of interrupted runs may still say `running`. {error}")
        return []


def _note_interruptions(folders: list[RunFolder]) -> None:
    for folder in folders:
        folder.note_interruption()


class Registrar:
    """Keeps the SuperLink's registered keys in step with the registry file."""

    def __init__(self, registry_file: Path, control: Control) -> None:
        self._file, self._control = registry_file, control
        self._applied: Registry | None = None
        self._complaints = Complaints()

    @property
    def has_reached_superlink(self) -> bool:
        return self._applied is not None

    def catch_up(self) -> None:
        """Apply the file if it has changed. A damaged file changes nothing."""
        try:
            if (registry := load_registry(self._file)) != self._applied:
                self._apply(registry)
                self._applied = registry
                self._complaints.clear()
        except FedWildError as error:
            text = f"the registrations are out of date. {error}"
            self._complaints.note(text, may_be_starting=isinstance(error, Unreachable))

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
