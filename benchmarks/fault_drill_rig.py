"""The deployment that the fault drill runs on, and its ways to hurt it from outside."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from loopback import Cable, Loopback, provision_trial

from client_app.activity import Activity
from fedwild.data.demo import demo_data

SITES = ["blended", "fonts", "mnist"]
VICTIM = "blended"
"""First in order, so that the others' replies wait behind its own."""
SERVICE = f"site-{VICTIM}"
OVERRIDES = ["data.max_per_site=200", "sites.expected=3", "round.deadline=120"]
ROUNDS = ("recipe=fedavg", "without=[mahalanobis,calibration]")
SOLVED = ("data.image_size=112", "rounds=0", "methods=[closed_form]")
"""The default's plan for photographs, which these thumbnails would not get by themselves."""


class Rig(Loopback):
    """Three provisioned sites. The server and the victim each have a small disk of their own."""

    def __init__(self, folder: Path) -> None:
        provision_trial(SITES, folder / "deployment")
        super().__init__(folder / "deployment" / "compose.yaml", folder / "logs")
        for site in SITES:
            shutil.copytree(
                demo_data() / site, self.path(f"site-{site}") / "data", dirs_exist_ok=True
            )
        self.factor_file = folder / "factor"
        self.disks = {"server": self.path("superlink"), "site": self.path(SERVICE) / "state"}
        self.cable = Cable(self.fleet_port)
        self.point_at(SERVICE, f"127.0.0.1:{self.cable.port}")

    def bring_up(self) -> None:
        """Start whatever is not running, and keep trying as a restart policy would."""
        if not self.family("superlink"):
            self.start_server()
        for site in SITES:
            while not self.family(f"site-{site}"):
                self._try_to_join(f"site-{site}")

    def _try_to_join(self, service: str) -> None:
        joins = self.log(service).count("SuperNode ID")
        faults = {"PYTHONPATH": str(Path(__file__).resolve().parent / "fault_drill_site")}
        faults["FAULT_DRILL_FACTOR"] = str(self.factor_file)
        self.start(service, **(faults if service == SERVICE else {}))
        self.wait_for(
            lambda: not self.family(service) or self.log(service).count("SuperNode ID") > joins
        )
        time.sleep(0 if self.family(service) else 10)

    def wait_for_training(self, rounds_done: Callable[[], int]) -> None:
        """Return once the victim has taken a request to train, after the first round."""
        self.wait_for(rounds_done)
        self.wait_for(self._victim_is_answering)

    def victims_activity(self) -> dict[str, Any]:
        """Return what the victim would tell `fedwild status`."""
        return Activity(self.disks["site"]).read()

    def _victim_is_answering(self) -> bool:
        return self.log(SERVICE).rstrip().endswith("Received successfully")

    @contextmanager
    def slowed(self, times: int) -> Iterator[None]:
        """Let the victim's apps run for only one part in `times` of the clock."""
        over = threading.Event()

        def throttle() -> None:
            while not over.is_set():
                with suppress(psutil.NoSuchProcess):
                    apps = [p for p in self.family(SERVICE) if "warm_start" in str(p.cmdline())]
                    for app in apps[1:]:
                        app.suspend()
                        time.sleep(0.1 * (times - 1))
                        app.resume()
                time.sleep(0.1)

        threading.Thread(target=throttle, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    @contextmanager
    def full(self, disk: str) -> Iterator[None]:
        """Fill one of the small disks, and take whatever space comes free on it."""
        if not self.disks[disk].is_mount():
            raise RuntimeError("The drill fills only disks of its own.")
        over, ballast = threading.Event(), self.disks[disk] / "ballast"

        def fill() -> None:
            with ballast.open("wb", buffering=0) as file:
                while not over.is_set():
                    try:
                        file.write(bytes(2**20))
                    except OSError:
                        time.sleep(0.01)

        (filler := threading.Thread(target=fill, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            filler.join()
            ballast.unlink()


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Move a folder's contents onto a tmpfs of 1.5 GB."""
    kept = folder.rename(folder.with_name(f"{folder.name}.kept"))
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "drill", folder], check=True)
    try:
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Run:
    """A followed `fedwild run` on the rig."""

    def __init__(
        self, rig: Rig, name: str, *overrides: str, kind: tuple[str, ...] = ROUNDS
    ) -> None:
        self._rig, self._out = rig, f"runs/{name}"
        self.folder = rig.path("superlink") / self._out
        self._start(*kind, *OVERRIDES, *overrides)

    def _start(self, *arguments: str) -> None:
        command = ["fedwild", "run", *arguments, "--superlink", "deployment", "--out", self._out]
        self._process = self._rig.launch(
            "superlink", command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def resume(self) -> None:
        """Continue the run."""
        self._start("--resume")

    def end(self) -> tuple[int, str]:
        """Wait for the command, and return its exit code and all that it said."""
        _, said = self._process.communicate(timeout=900)
        return self._process.returncode, said

    def lines(self) -> list[dict[str, Any]]:
        """Return the record of each finished round."""
        file = self.folder / "metrics.jsonl"
        return list(map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else []))

    def rounds_done(self) -> int:
        """Return the number of finished rounds."""
        return len(self.lines())


def enter_own_mount_namespace(command: list[str]) -> None:
    """Start the command again where it may mount small disks, unseen by the rest of the machine."""
    if not os.environ.get("FAULT_DRILL_UNSHARED"):
        os.environ["FAULT_DRILL_UNSHARED"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *command])
