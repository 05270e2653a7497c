"""The Flower command that a service runs, and the Runtime API from which it takes tasks."""

import argparse
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import httpx

from fedwild import flower_internals as flower
from fedwild.errors import InputError

PR_SET_PDEATHSIG = 1
SECONDS_TO_LEAVE = 8

Child = subprocess.Popen[str]


@contextmanager
def child(command: Sequence[str], stdin: int = subprocess.DEVNULL) -> Iterator[Child]:
    """Run a command for the length of the block."""
    process = subprocess.Popen(command, stdin=stdin, text=True, preexec_fn=_end_with_parent)
    try:
        yield process
    finally:
        # A SuperNode that says goodbye may rejoin at once. A killed one must wait a minute.
        process.terminate()
        try:
            process.wait(SECONDS_TO_LEAVE)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


SUPERLINK, SUPERNODE = "flower-superlink", "flower-supernode"
DEFAULT_PORTS = {SUPERLINK: 8000, SUPERNODE: 9094}


@dataclass(frozen=True)
class FlowerCommand:
    """A command line, whose Runtime API listens on loopback and starts no app by itself."""

    words: list[str]
    address: str
    authority: Path | None
    """The certificate that verifies the Runtime API, if that has TLS."""
    node_config: str
    node_key: Path | None

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Read a command, or raise InputError if it cannot be served safely."""
        if not words or words[0] not in DEFAULT_PORTS:
            raise InputError(
                f"Give a {SUPERLINK} or {SUPERNODE} command, as a kit's start.sh does."
            )
        options = _read_options(words[1:], DEFAULT_PORTS[words[0]])
        # Last, so that they win over any abbreviation of the same options.
        imposed = ["--host", "127.0.0.1", "--isolation", "process"]
        address = f"127.0.0.1:{options.port}"
        key = options.auth_supernode_private_key
        return cls([*words, *imposed], address, options.ssl_ca_certfile, options.node_config, key)

    def require_free_port(self) -> None:
        """Raise InputError if the port is taken, or this service might take another's tasks."""
        host, port = self.address.split(":")
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) == 0:
                raise InputError(
                    f"Port {port} is in use. Stop what listens there, or change --port in the kit."
                )


def _read_options(words: Sequence[str], default_port: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--port", type=int, default=default_port)
    parser.add_argument("--ssl-ca-certfile", type=Path)
    parser.add_argument("--node-config", default="")
    parser.add_argument("--auth-supernode-private-key", type=Path)
    parser.add_argument("--host")
    parser.add_argument("--isolation")
    try:
        options, _ = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise InputError(f"Cannot read the command: {error}.") from None
    if options.host or options.isolation:
        raise InputError(
            "`fedwild serve` sets --host and --isolation itself: whoever reaches that port can "
            "run code on the sites. Remove them."
        )
    if options.ssl_ca_certfile and not options.ssl_ca_certfile.is_file():
        raise InputError(f"There is no {options.ssl_ca_certfile}. Start in the kit's folder.")
    return options


class Task(NamedTuple):
    """A run to serve, or a message to answer."""

    kind: str
    token: str


class RuntimeApi:
    """The SuperExec's side of the API."""

    def __init__(self, command: FlowerCommand) -> None:
        self._command = command
        authority = command.authority.read_bytes() if command.authority else None
        self._client = flower.RuntimeHttpClient.from_server_address(
            command.address, not authority, authority, []
        )

    def take(self, *kinds: str) -> Task | None:
        """Claim the oldest pending task. There is none while the API is starting or stopping."""
        request = flower.runtime_pb2.AcquireTaskRequest(supported_task_types=kinds)
        try:
            taken = self._client.AcquireTask(request)
        except httpx.HTTPError:
            return None
        return Task(taken.task.type, taken.token) if taken.token else None

    def arguments_for(self, task: Task) -> list[str]:
        """Return the arguments of `flwr-serverapp`."""
        authority = self._command.authority
        return [
            f"--runtime-api-address={self._command.address}",
            f"--token={task.token}",
            f"--parent-pid={os.getpid()}",
            f"--root-certificates={authority.resolve()}" if authority else "--insecure",
        ]
