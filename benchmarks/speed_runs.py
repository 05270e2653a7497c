"""Times a round of FedWild, and of each peer, on one workload."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil
import tomli_w
from harness import FEDWILD
from loopback import Loopback
from PIL import Image

from fedwild.config.compose import compose_config
from fedwild.data.sites import simulate
from fedwild_cli.launch.private_superlink import private_superlink
from fedwild_cli.provisioning.changes import Request, apply

PEERS = Path(__file__).resolve().with_name("peers")
SCRIPTS = Path(sys.executable).parent
CORES = 2
DEPLOYED = ("a", "b")


def write_workload(folder: Path, overrides: Sequence[str]) -> Path:
    """Store for the peers the very images, model and steps that these overrides give FedWild."""
    config = compose_config(overrides)
    sites = simulate(config.data, config.data_seed).sites
    held = [site.examples("train", site.classes) for site in sites]
    folder.mkdir(parents=True)
    np.save(folder / "pixels.npy", np.concatenate([e.pixels(np.arange(len(e))) for e in held]))
    np.save(folder / "labels.npy", np.concatenate([each.labels for each in held]))
    np.save(folder / "ends.npy", np.cumsum([0, *map(len, held)]))
    about = config.model.model_dump(include={"width", "norm", "neck"})
    about |= config.train.model_dump(include={"epochs", "batch_size"})
    about |= {"model": config.model.name, "image_size": config.data.image_size, "validation": 0}
    about |= {"sites": len(sites), "rounds": config.rounds}
    (folder / "workload.json").write_text(json.dumps(about))
    return folder


def fedwild_round(out: Path, overrides: Sequence[str], warm: int = 1) -> tuple[float, float, float]:
    """Return the mean round after the `warm` ones, and the server's and all processes' peak MB."""
    rounds = compose_config(overrides).rounds
    command = [FEDWILD, "run", *overrides, "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        marks = _watch(out, rounds, lambda: process.poll() is None)
        family = (
            psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        )
        memory = sum(each.memory_full_info().pss for each in family) / 1e6
        process.send_signal(signal.SIGINT)
        if len(marks) < rounds:
            raise SystemExit(process.communicate()[1].decode())
        process.communicate()
    server = json.loads(_lines(out)[rounds - 1])["usage"]["peak_memory_mb"]
    return _mean_gap(marks[warm - 1 :]), server, memory


def floor_round(workload: Path) -> float:
    """Return the better of a process for each core, and one process with a thread for each."""
    return min(
        _peer_round(workload, [sys.executable, PEERS / "bare_loop.py", workload, *shape])
        for shape in ((CORES, 1), (1, CORES))
    )


def pfl_round(workload: Path) -> float:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    return _peer_round(
        workload, [*launcher, f"--nproc-per-node={CORES}", PEERS / "pfl_run.py", workload]
    )


def flower_round(workload: Path) -> float:
    sites = json.loads((workload / "workload.json").read_text())["sites"]
    federation = f"num-supernodes={sites} client-resources-num-cpus=1 init-args-num-cpus={CORES}"
    with private_superlink() as superlink:
        command = [SCRIPTS / "flwr", "run", _flower_app(workload), superlink.name, "--stream"]
        command += ["--federation-config", federation]
        return _peer_round(workload, command, dict(superlink.environment))


def deployed_rounds(workload: Path, overrides: Sequence[str]) -> tuple[float, float]:
    """Return a round of FedWild and one of Flower, each with two nodes over TLS on loopback."""
    about = json.loads((workload / "workload.json").read_text())
    apply(Request(host="localhost", sites=list(DEPLOYED)), workload / "kits")
    with Loopback(workload / "kits" / "compose.yaml", workload / "logs") as project:
        _deal_images(workload, project)
        project.start_server()
        for site in DEPLOYED:
            project.start(f"site-{site}")
        command = ["fedwild", "run", *overrides, "sites.expected=2", "--superlink", "deployment"]
        out = project.path("superlink", "/kit/runs/timed")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with project.launch("superlink", [*command, "--out", str(out)], **quiet) as run:
            ours = _mean_gap(_watch(out, about["rounds"], lambda: run.poll() is None))
        about["validation"] = about["batch_size"]
        (workload / "workload.json").write_text(json.dumps(about))
        _restart_as_stock(project)
        command = ["flwr", "run", str(_flower_app(workload)), "deployment", "--stream"]
        log = project.run("superlink", *command)
    return ours, _mean_gap(_marks(workload, log.stdout + log.stderr))


def _deal_images(workload: Path, project: Loopback) -> None:
    pixels, labels, ends = (np.load(workload / f"{n}.npy") for n in ("pixels", "labels", "ends"))
    for site, start, end in zip(DEPLOYED, ends, ends[1:], strict=False):
        for split in ("train", "val"):
            for row in range(start, end):
                folder = project.path(f"site-{site}") / "data" / split / str(labels[row])
                folder.mkdir(parents=True, exist_ok=True)
                # Mirrored, or each training image would be left out for having a copy.
                image = pixels[row, :, ::-1] if split == "val" else pixels[row]
                Image.fromarray(image).save(folder / f"{row}.png")


def _restart_as_stock(project: Loopback) -> None:
    """The same keys and certificates, under Flower's own commands."""
    for name in reversed(list(project.processes)):
        project.processes[name].terminate()
        project.processes.pop(name).wait()
        del project.services[name]["command"][:2]
    project.start("superlink")
    project.wait_for(lambda: project.is_healthy("superlink"))
    for index, site in enumerate(DEPLOYED):
        project.services[f"site-{site}"]["command"][-1] = f"partition-id={index}"
        project.start(f"site-{site}")


def _flower_app(workload: Path) -> Path:
    app = shutil.copytree(PEERS, workload / "stock", dirs_exist_ok=True)
    components = {"serverapp": "flower_app:server", "clientapp": "flower_app:client"}
    about = {"publisher": "fedwild", "components": components, "config": {"folder": str(workload)}}
    project = {"name": "stock", "version": "1.0.0", "description": "", "license": "Apache-2.0"}
    (app / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": about}}})
    )
    return app


def _peer_round(
    workload: Path, command: Sequence[object], env: dict[str, str] | None = None
) -> float:
    environment = env or os.environ | {"OMP_NUM_THREADS": "1"}
    ended = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    return _mean_gap(_marks(workload, ended.stdout + ended.stderr))


def _marks(workload: Path, log: str) -> list[float]:
    file = workload / "marks"
    marks = [float(line) for line in file.read_text().split()] if file.exists() else []
    if len(marks) < 2 or re.search(r"[1-9][0-9]* failures", log):
        raise SystemExit(f"A peer did not finish its rounds:\n{log[-3000:]}")
    file.unlink()
    return marks


def _watch(out: Path, rounds: int, is_running: Callable[[], bool]) -> list[float]:
    """A round's line is written once its checkpoint is."""
    marks: list[float] = []
    file, size = out / "metrics.jsonl", 0
    while len(marks) < rounds and is_running():
        if file.exists() and file.stat().st_size != size:
            size, now = file.stat().st_size, time.monotonic()
            marks += [now] * (file.read_bytes().count(b"\n") - len(marks))
        time.sleep(0.01)
    return marks[:rounds]


def _lines(out: Path) -> list[str]:
    return (out / "metrics.jsonl").read_text().splitlines()


def _mean_gap(marks: Sequence[float]) -> float:
    return (marks[-1] - marks[0]) / (len(marks) - 1)
