"""Runs a Compose file's own commands as processes on this machine, for tests and the fault drill.

Only what containers would provide is translated: mounts become their folders, the name `superlink`
becomes loopback, and each port becomes a free one.
"""

import os
import re
import select
import socket
import subprocess
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import yaml

from fedwild_cli.provisioning.changes import Request, apply
from fedwild_cli.provisioning.keys import write_own_keys
from fedwild_cli.provisioning.services import start_script

PATIENCE = 300
REPOSITORY = Path(__file__).resolve().parent.parent
FILES_IN_IMAGES = {"/opt/prepare_demo.py": REPOSITORY / "docker" / "prepare_demo.py"}


def provision_trial(sites: Iterable[str], out: Path, host: str = "localhost") -> None:
    """Write a deployment whose sites have made their keys here, and are registered."""
    apply(Request(host=host, sites=list(sites)), out)
    write_own_keys(sorted((out / "sites").iterdir()))
    apply(Request(), out)


class Loopback:
    """A Compose project. `images` maps 'server' and 'edge' to virtual environments."""

    def __init__(
        self, compose_file: Path, folder: Path, images: Mapping[str, Path] | None = None
    ) -> None:
        self.services: dict[str, Any] = yaml.safe_load(compose_file.read_text())["services"]
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._project, self._folder, self._images = compose_file.parent, folder, images or {}
        self._ports: dict[tuple[str, str], int] = defaultdict(_free_port)
        self.fleet_port = _free_port()
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for name in list(self.processes):
            self.kill(name)

    def start(self, name: str, **environment: str) -> None:
        """Start a service, or start it again."""
        with (self._folder / f"{name}.log").open("ab") as log:
            self.processes[name] = self.launch(
                name, self.command(name), environment, stdout=log, stderr=log
            )

    def start_server(self) -> None:
        """Start the SuperLink, and wait until it has registered the sites."""
        before = self.log("superlink").count("Registered sites")
        self.start("superlink")
        self.wait_for(lambda: self.log("superlink").count("Registered sites") > before)

    def command(self, name: str) -> list[str]:
        """Return a service's own command."""
        return [*self.services[name].get("entrypoint", ()), *self.services[name].get("command", ())]

    def own_port(self, name: str) -> int:
        """Return the port on which a service's Flower takes commands."""
        command = self.command(name)
        return self._ports[name, command[command.index("--port") + 1]]

    def point_at(self, name: str, server: str) -> None:
        """Have a site connect to another address than the server's on loopback."""
        command = self.services[name]["command"]
        command[command.index("--superlink") + 1] = server

    def write_start_script(self, name: str) -> Path:
        """Give a service's kit the ports that it has here, and return the kit."""
        words = [self._translated(name, word) for word in self.command(name)]
        (self.path(name) / "start.sh").write_text(start_script(words))
        return self.path(name)

    def launch(
        self,
        name: str,
        command: list[str],
        environment: Mapping[str, str] | None = None,
        **options: Any,
    ) -> "subprocess.Popen[Any]":
        """Start a command in a service's surroundings, like `docker compose exec`."""
        return subprocess.Popen(
            [self._translated(name, word) for word in command],
            cwd=self.path(name, self.services[name].get("working_dir", "/")),
            env={**self._environment(name), **(environment or {})},
            stdin=subprocess.DEVNULL,
            **options,
        )

    def run(
        self, name: str, *command: str, timeout: float = 900
    ) -> "subprocess.CompletedProcess[str]":
        """Run a command in a service's surroundings to its end."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with self.launch(name, list(command), **pipes) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def is_healthy(self, name: str) -> bool:
        """Run a service's own health check."""
        return self.run(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0

    def family(self, name: str) -> list[psutil.Process]:
        """Return a service's processes."""
        with suppress(psutil.NoSuchProcess):
            if name in self.processes and self.processes[name].poll() is None:
                root = psutil.Process(self.processes[name].pid)
                return [root, *root.children(recursive=True)]
        return []

    def kill(self, name: str) -> None:
        """End all of a service's processes without warning, as a power cut would."""
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.processes.pop(name).wait()

    def log(self, name: str) -> str:
        """Return all that a service has printed."""
        file = self._folder / f"{name}.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def wait_for(self, condition: Callable[[], object], patience: float = PATIENCE) -> None:
        """Return once the condition holds, or raise with the end of every log."""
        until = time.monotonic() + patience
        while not condition():
            if time.monotonic() > until:
                logs = [f"--- {name}\n{self.log(name)[-2000:]}" for name in self.services]
                raise TimeoutError("\n".join(logs))
            time.sleep(0.1)

    def path(self, name: str, inside: str = "/kit") -> Path:
        """Return where a path in a service's container is on this machine."""
        mounts = dict(map(self._mount, self.services[name]["volumes"]))
        for target in sorted(mounts, key=len, reverse=True):
            if Path(inside).is_relative_to(target):
                return mounts[target] / Path(inside).relative_to(target)
        return FILES_IN_IMAGES.get(inside, self._folder)

    def _mount(self, volume: str | dict[str, Any]) -> tuple[str, Path]:
        if isinstance(volume, dict):
            return volume["target"], self._folder / volume["source"] / volume["volume"]["subpath"]
        source, target, *_ = re.sub(r"\$\{\w+:-(.*)\}", r"\1", volume).split(":")
        return target, (self._project if source.startswith(".") else self._folder) / source

    def _translated(self, name: str, word: str) -> str:
        if word.startswith(("/kit", "/demo", *FILES_IN_IMAGES)):
            return str(self.path(name, word))
        if re.fullmatch(r"(superlink|0\.0\.0\.0):\d+", word):
            return f"127.0.0.1:{self.fleet_port}"
        command = self.command(name)
        if "--port" not in command:
            return word
        own = command[command.index("--port") + 1]
        return re.sub(rf"^{own}$|(?<=127.0.0.1:){own}\b", str(self._ports[name, own]), word)

    def _environment(self, name: str) -> dict[str, str]:
        service = self.services[name]
        image = "edge" if "edge" in str(service.get("image") or service["build"]) else "server"
        scripts = self._images[image] / "bin" if self._images else sysconfig.get_path("scripts")
        own = {
            key: self._translated(name, each)
            for key, each in service.get("environment", {}).items()
        }
        # What a killed service leaves in its temporary folder goes with the project's.
        return {
            **{
                key: value
                for key, value in os.environ.items()
                if not key.lower().endswith("_proxy")
            },
            "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(self._folder),
            **own,
        }


class Cable:
    """Carries traffic to a port on loopback, and can go dead partway through an upload."""

    def __init__(self, server_port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.bytes_left: float = float("inf")
        """How much more it carries to the server. Past that, it drops all."""
        self.bytes_carried = 0
        self._server_port = server_port
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while site := self._listener.accept()[0]:
            threading.Thread(target=self._carry, args=(site,), daemon=True).start()

    def _admits(self, site: socket.socket) -> bool:
        return True

    def _carry(self, site: socket.socket) -> None:
        address = ("127.0.0.1", self._server_port)
        with suppress(OSError), site, socket.create_connection(address) as server:
            is_open = self._admits(site)
            while is_open and (
                data := (ready := select.select([site, server], [], [])[0][0]).recv(2**16)
            ):
                self.bytes_left -= len(data) * (ready is site)
                self.bytes_carried += len(data)
                if self.bytes_left > 0:
                    (server if ready is site else site).sendall(data)


class Proxy(Cable):
    """A hospital's HTTP proxy. It alone knows the server's name, and it refuses all else."""

    HOST = "fl.test"

    def __init__(self, server_port: int) -> None:
        super().__init__(server_port)
        self.url, self.server = f"http://127.0.0.1:{self.port}", f"{self.HOST}:{server_port}"
        self.refused: list[bytes] = []

    def _admits(self, site: socket.socket) -> bool:
        request = b""
        while not request.endswith(b"\r\n\r\n") and (byte := site.recv(1)):
            request += byte
        is_allowed = request.startswith(f"CONNECT {self.server} ".encode())
        self.refused += [request] * (not is_allowed)
        site.sendall(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if is_allowed else b"403 Forbidden"))
        return is_allowed


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
