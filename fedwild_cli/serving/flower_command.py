"""The Flower command that a service runs, and the Runtime API from which it takes tasks."""

import argparse
import ctypes
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import NamedTuple, Self, cast

import click
import httpx
from dotenv import load_dotenv

from fedwild import flower_internals as flower
from fedwild.environment import flower_variables
from fedwild.errors import InputError
from fedwild.text import print_warning

PR_SET_PDEATHSIG = 1
SECONDS_TO_START, SECONDS_TO_LEAVE = 30, 8

Child = subprocess.Popen[str]


@contextmanager
def child(
    command: Sequence[str], stdin: int = subprocess.DEVNULL, **variables: str
) -> Iterator[Child]:
    """Run a command for the length of the block."""
    process = subprocess.Popen(
        command, stdin=stdin, text=True, env=os.environ | variables, preexec_fn=_end_with_parent
    )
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
    options: argparse.Namespace
    """Those of Flower's options that FedWild reads."""

    @property
    def address(self) -> str:
        """Where the Runtime API listens."""
        return f"127.0.0.1:{self.options.port}"

    @property
    def authority(self) -> Path | None:
        """The certificate that verifies the Runtime API, if that has TLS."""
        return cast(Path | None, self.options.ssl_ca_certfile)

    @property
    def is_server(self) -> bool:
        return self.words[0] == SUPERLINK

    @property
    def policy_file(self) -> Path:
        """A site's policy."""
        try:
            return Path(str(flower.parse_config_args([self.options.node_config])["policy"]))
        except (KeyError, OSError, click.ClickException):
            remedy = "Add --node-config 'policy=\"FILE\"'."
            raise InputError(f"The site has no policy. {remedy}") from None

    @classmethod
    def of_kit(cls) -> Self:
        """Read the command in the `start.sh` of the working folder."""
        try:
            script = Path("start.sh").read_text().replace("\\\n", "")
            words = shlex.split(script, comments=True)
            return cls.parse(words[next(i for i, w in enumerate(words) if w in DEFAULT_PORTS) :])
        except (OSError, ValueError, StopIteration):
            raise InputError(
                f"{Path.cwd()} is no kit, since it has no start.sh that starts Flower. Give the "
                "folder that `fedwild provision` wrote for this machine."
            ) from None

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
        return cls([*words, *imposed], options)

    def is_listening(self) -> bool:
        """Say whether something listens on the Runtime API's port."""
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.options.port)) == 0

    def require_free_port(self) -> None:
        """Raise InputError if the port is taken, or this service might take another's tasks."""
        if self.is_listening():
            raise InputError(
                f"Port {self.options.port} is in use. Stop what listens there, or change --port "
                "in the kit."
            )


def load_kit_variables() -> None:
    """Take in the `.env` of the working folder, which Compose reads too."""
    if (file := Path(".env")).exists():
        text = (content := file.read_bytes()).decode(json.detect_encoding(content), "replace")
        load_dotenv(stream=StringIO(text), override=True)
    os.environ.update(flower_variables())


def _read_options(words: Sequence[str], default_port: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--port", type=int, default=default_port)
    for name in ("ssl-ca-certfile", "ssl-certfile", "ssl-keyfile", "root-certificates"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--superlink", default="127.0.0.1:9092")
    parser.add_argument("--fleet-api-address", default="0.0.0.0:9092")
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


class Complaints:
    """Logs what goes wrong in a loop, once for as long as it lasts."""

    def __init__(self) -> None:
        self._last, self._quiet_until = "", time.monotonic() + SECONDS_TO_START

    def note(self, text: str, *, may_be_starting: bool = False) -> None:
        """Log a warning, unless it is the last one, or Flower may only be slow to start."""
        if text != self._last and not (may_be_starting and time.monotonic() < self._quiet_until):
            print_warning(text)
            self._last = text

    def clear(self) -> None:
        """Note that the loop has worked."""
        self._last, self._quiet_until = "", 0


class Task(NamedTuple):
    """A run to serve, or a message to answer."""

    kind: str
    token: str


class RuntimeApi:
    """The SuperExec's side of the API."""

    def __init__(self, command: FlowerCommand) -> None:
        self._command, self._complaints = command, Complaints()
        authority = command.authority.read_bytes() if command.authority else None
        self._client = flower.RuntimeHttpClient.from_server_address(
            command.address, not authority, authority, []
        )

    def take(self, *kinds: str) -> Task | None:
        """Claim the oldest pending task. There is none while the API is starting or stopping."""
        request = flower.runtime_pb2.AcquireTaskRequest(supported_task_types=kinds)
        try:
            taken = self._client.AcquireTask(request)
        except httpx.HTTPError as error:
            text = f"Flower does not answer at {self._command.address}: {error}"
            self._complaints.note(text, may_be_starting=isinstance(error, httpx.ConnectError))
            return None
        self._complaints.clear()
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
