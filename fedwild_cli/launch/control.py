"""A deployment's Control API, in FedWild's terms."""

import hashlib
import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import click
import httpx

from fedwild import flower_internals as flower
from fedwild.errors import FedWildError, InputError
from fedwild.flower_internals import control_pb2 as requests

STATUSES = {"pending": "queued", "starting": "running"}
NEARLY_FULL = 2**20


class Unreachable(FedWildError):
    """The SuperLink does not answer."""


class SubmittedRun(NamedTuple):
    """A run that the SuperLink knows."""

    id: str
    """Text, since JSON's numbers cannot hold 64 bits."""
    status: str
    """queued, running, completed, failed or stopped."""
    submitted: str
    out: str
    app: str
    details: str


class Control:
    """Calls the SuperLink that has this name in Flower's `config.toml`."""

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            # Flower announces the connection on standard output, which is for results.
            with redirect_stdout(io.StringIO()):
                connection = flower.read_superlink_connection(name)
                if (connection.address or ":local:").startswith(":local"):
                    raise InputError(f"'{name}' is no deployment. To simulate, omit --superlink.")
                self.kit = Path(connection.root_certificates or "ca.crt").parent
                """The folder that the SuperLink runs in, which its runs' folders start from."""
                self._client = flower.init_http_client_from_connection(connection)
        except click.ClickException:
            raise InputError(
                f"{flower.get_flwr_home() / 'config.toml'} has no usable connection '{name}'. On "
                "the server, set FLWR_HOME to the kit's state folder, and use --superlink "
                "deployment. The server writes that connection when it first starts."
            ) from None

    def submit(self, app: bytes, settings: Mapping[str, str | bool]) -> str:
        """Put a run in the queue, and return its ID."""
        request = requests.StartRunRequest(
            fab={"hash_str": hashlib.sha256(app).hexdigest(), "content": app},
            override_config=flower.user_config_to_proto(dict(settings)),
        )
        with self._errors_explained():
            response = self._client.StartRun(request)
        if not response.HasField("run_id"):
            raise FedWildError("The SuperLink did not take the run. Its log has the reason.")
        return str(response.run_id)

    def runs(self) -> list[SubmittedRun]:
        """Return every run, oldest first."""
        with self._errors_explained():
            runs = self._client.ListRuns(requests.ListRunsRequest()).run_dict.values()
        return [_describe(run) for run in sorted(runs, key=lambda run: run.pending_at)]

    def stop(self, run: str) -> None:
        """End a run, or take it out of the queue."""
        with self._errors_explained():
            if not self._client.StopRun(requests.StopRunRequest(run_id=int(run))).success:
                raise FedWildError(f"The SuperLink could not stop run {run}. See `fedwild runs`.")

    def log(self, run: str) -> Iterator[str]:
        """Yield the lines of a run's log as they come, until the run ends."""
        unfinished = ""
        with self._errors_explained():
            for piece in self._client.StreamLogs(requests.StreamLogsRequest(run_id=int(run))):
                *lines, unfinished = (unfinished + piece.log_output).split("\n")
                yield from lines
        yield unfinished

    def registered_keys(self) -> dict[bytes, int]:
        """Return the node of each key that may connect."""
        return {node.public_key: node.node_id for node in self._nodes()}

    def sites_online(self) -> dict[str, bool]:
        """Say of each registered site whether it is connected."""
        nodes = sorted(self._nodes(), key=lambda node: node.name)
        return {node.name: node.status == flower.NodeStatus.ONLINE for node in nodes}

    def _nodes(self) -> list[Any]:
        with self._errors_explained():
            nodes = self._client.ListNodes(requests.ListNodesRequest()).nodes_info
        return [node for node in nodes if node.status != flower.NodeStatus.UNREGISTERED]

    def register(self, site: str, key: bytes) -> None:
        """Let a key connect, as this site and no other."""
        with self._errors_explained():
            self._client.RegisterNode(requests.RegisterNodeRequest(public_key=key, name=site))

    def unregister(self, node: int) -> None:
        """Bar a node's key for good."""
        with self._errors_explained():
            self._client.UnregisterNode(requests.UnregisterNodeRequest(node_id=node))

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            with flower.flwr_cli_exc_handler(self._raise_if_unreachable):
                yield
        except click.ClickException as error:
            require_room_for_superlink()
            raise FedWildError(f"The SuperLink '{self.name}' says: {error.message}") from None

    def _raise_if_unreachable(self, error: Exception) -> None:
        if isinstance(error, httpx.RequestError):
            raise Unreachable(
                f"The SuperLink '{self.name}' does not answer ({error}). Check that it is "
                "running, and has had half a minute to start. It takes commands only from its own "
                "machine or container."
            ) from None


def require_room_for_superlink() -> None:
    """Name a full disk as the cause of a failure. The SuperLink cannot, as its log is on it."""
    if shutil.disk_usage(home := flower.get_flwr_home()).free < NEARLY_FULL:
        raise FedWildError(
            f"The disk of {home} is full. Make room and try again. A run that had begun keeps "
            "its finished rounds for --resume."
        ) from None


def _describe(run: Any) -> SubmittedRun:
    status = run.status.sub_status or STATUSES.get(run.status.status, run.status.status)
    out = run.override_config["out"].string if "out" in run.override_config else ""
    submitted = run.pending_at[:19] + "Z"
    return SubmittedRun(str(run.run_id), status, submitted, out, run.fab_hash, run.status.details)
