"""Times a round of FedWild, and of each peer, on one workload."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tomli_w
from harness import FEDWILD
from loopback import Loopback, provision_trial
from PIL import Image
from race import Runner, mean_gap

from fedwild.data.sites import simulate
from fedwild.planning.compose import compose_config
from fedwild.tasks.classes.reader import LABELLED_IMAGES

PEERS = Path(__file__).resolve().with_name("peers")
ENDLESS = 999
CORES = 2
FLOWER_PATIENCE = 15
"""Flower ends a run whose heartbeat stays away, which a pause of 37 seconds can cause."""
DEPLOYED = ("a", "b")


def write_workload(folder: Path, overrides: Sequence[str]) -> Path:
    """Store for the peers the very images, model and steps that these overrides give FedWild."""
    config = compose_config(overrides)
    sites = simulate(config.data, config.data_seed, LABELLED_IMAGES).sites
    held = [site.examples("train", site.classes) for site in sites]
    folder.mkdir(parents=True)
    np.save(folder / "pixels.npy", np.concatenate([e.pixels(np.arange(len(e))) for e in held]))
    np.save(folder / "labels.npy", np.concatenate([each.labels for each in held]))
    np.save(folder / "ends.npy", np.cumsum([0, *map(len, held)]))
    about = config.model.model_dump(include={"width", "norm", "neck"})
    about |= config.train.model_dump(include={"epochs", "batch_size"})
    about |= {"model": config.model.name, "image_size": config.data.image_size, "validation": 0}
    about |= {"sites": len(sites), "rounds": ENDLESS}
    (folder / "workload.json").write_text(json.dumps(about))
    return folder


def in_plain_layout(workload: Path) -> Path:
    """Return a copy in PyTorch's default memory layout, as the peers' own examples have it."""
    file = _own_copy(workload, "plain") / "workload.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"plain": True}))
    return file.parent


def fedwild_runner(out: Path, overrides: Sequence[str], warm: int = 1) -> Runner:
    command = [FEDWILD, "run", *overrides, f"rounds={ENDLESS}", "--out", out]
    return Runner(command, out / "metrics.jsonl", warm, FLOWER_PATIENCE)


def floor_runner(workload: Path, processes: int) -> Runner:
    own = _own_copy(workload, f"floor{processes}")
    command = [sys.executable, PEERS / "bare_loop.py", own, processes, CORES // processes]
    return Runner(command, own / "marks")


def pfl_runner(workload: Path) -> Runner:
    own = _own_copy(workload, "pfl")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--nproc-per-node={CORES}", PEERS / "pfl_run.py", own]
    return Runner(command, own / "marks")


def flower_runner(workload: Path) -> Runner:
    own = _own_copy(workload, "flower")
    sites = json.loads((own / "workload.json").read_text())["sites"]
    command = [sys.executable, PEERS / "stock_flower.py", flower_app(own), sites, CORES]
    return Runner(command, own / "marks", patience=FLOWER_PATIENCE)


def server_memory(runner: Runner) -> float:
    """Return the server's peak MB in a FedWild runner's rounds."""
    return json.loads(runner.marks.read_text().splitlines()[-1])["usage"]["peak_memory_mb"]


def whole_run(out: Path, overrides: Sequence[str], command: str = "run") -> tuple[float, float]:
    """Return what `timed` does for a run or a study."""
    return timed([FEDWILD, command, *overrides, "--out", out])


def timed(command: Sequence[object]) -> tuple[float, float]:
    """Return a command's seconds, and the peak MB of all its processes."""
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*map(str, command)], stdout=log, stderr=log)
        while psutil.wait_procs([process], timeout=1)[1]:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read()[-3000:])
    return time.monotonic() - started, peak / 1e6


def deployed_rounds(workload: Path, overrides: Sequence[str], rounds: int) -> tuple[float, float]:
    """Return a round of FedWild and one of Flower, each with two nodes over TLS on loopback."""
    about = json.loads((workload / "workload.json").read_text())
    provision_trial(DEPLOYED, workload / "kits")
    with Loopback(workload / "kits" / "compose.yaml", workload / "logs") as project:
        _assign_images(workload, project)
        project.start_server()
        for site in DEPLOYED:
            project.start(f"site-{site}")
        command = ["fedwild", "run", *overrides, "sites.expected=2", "--superlink", "deployment"]
        out = project.path("superlink", "/kit/runs/timed")
        command += [f"rounds={ENDLESS}", "--out", str(out)]
        with project.launch("superlink", command, stderr=subprocess.PIPE, text=True) as run:
            name = run.stderr.readline().split()[1]
            ours = mean_gap(_watch(out, rounds, run))
            run.kill()
        project.run("superlink", "fedwild", "stop", name).check_returncode()
        about |= {"validation": about["batch_size"], "rounds": rounds + 1}
        (workload / "workload.json").write_text(json.dumps(about))
        _restart_as_stock(project)
        command = ["flwr", "run", str(flower_app(workload)), "deployment", "--stream"]
        (marks := workload / "marks").touch()
        with tempfile.TemporaryFile("w+") as log:
            run = project.launch("superlink", command, stdout=log, stderr=log)
            project.wait_for(lambda: len(_times(marks)) > rounds or run.poll() is not None, 900)
            run.kill()
            if len(_times(marks)) <= rounds:
                log.seek(0)
                raise SystemExit(f"Flower did not finish its rounds:\n{log.read()[-3000:]}")
    return ours, mean_gap(_times(marks))


def _times(marks: Path) -> list[float]:
    return [float(each) for each in marks.read_text().split()]


def _assign_images(workload: Path, project: Loopback) -> None:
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
    # Sites first, so that they can still take their leave.
    for names in ([f"site-{site}" for site in DEPLOYED], ["superlink"]):
        for name in names:
            project.processes[name].terminate()
        for name in names:
            project.processes.pop(name).wait()
            del project.services[name]["command"][:2]
    project.start("superlink")
    project.wait_for(lambda: project.is_healthy("superlink"))
    for index, site in enumerate(DEPLOYED):
        project.services[f"site-{site}"]["command"][-1] = f"partition-id={index}"
        project.start(f"site-{site}")


def flower_app(workload: Path, module: str = "flower_app") -> Path:
    """Return the folder of a Flower app that runs one of the peers on the workload."""
    app = shutil.copytree(PEERS, workload / "stock", dirs_exist_ok=True)
    components = {"serverapp": f"{module}:server", "clientapp": f"{module}:client"}
    about = {"publisher": "fedwild", "components": components, "config": {"folder": str(workload)}}
    project = {"name": "stock", "version": "1.0.0", "description": "", "license": "Apache-2.0"}
    (app / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": about}}})
    )
    return app


def _own_copy(workload: Path, name: str) -> Path:
    return Path(shutil.copytree(workload, workload.with_name(f"{workload.name}-{name}")))


def _watch(out: Path, rounds: int, run: "subprocess.Popen[str]") -> list[float]:
    """Return when each round ended. The first checkpoint is written as round 1 begins."""
    marks: list[float] = []
    file = out / "metrics.jsonl"
    while len(marks) <= rounds:
        if run.poll() is not None:
            raise SystemExit(run.communicate()[1])
        ended = file.read_bytes().count(b"\n") if file.exists() else 0
        if (out / "checkpoint.bin").exists():
            marks += [time.monotonic()] * (ended + 1 - len(marks))
        time.sleep(0.02)
    return marks
