"""Runs that are killed, and runs that go on for long."""

import os
import random
import signal
import subprocess
import sys

import pytest

from fedwild.runs.folder import RunFolder

pytestmark = pytest.mark.slow

# Forks each attempt from one warm interpreter. An attempt kills itself with SIGKILL: after a
# random delay, or at a checkpoint's write or rename.
KILLER = """
import os, signal, sys, threading
from pathlib import Path
import opacus, torch_pruning, torch._dynamo
import client_app.handlers, server_app.run
from fedwild_cli.main import main

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def die_in_checkpoint(half_written):
    replace = Path.replace
    def dying(partial, target):
        if Path(target).name != "checkpoint.bin":
            return replace(partial, target)
        if half_written:
            os.truncate(partial, partial.stat().st_size // 2)
        else:
            replace(partial, target)
        die()
    Path.replace = dying

out, moments, *overrides = sys.argv[1:]
for moment in [*moments.split(), None]:
    if not (child := os.fork()):
        if moment in ("writing", "written"):
            die_in_checkpoint(moment == "writing")
        elif moment:
            threading.Timer(float(moment), die).start()
        resume = ["--resume"] * Path(out, "summary.json").exists()
        sys.argv = ["fedwild", "run", *overrides, "--out", out, *resume]
        main()
    print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""

WATCHER = """
import psutil, sys
from pathlib import Path
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild_cli.launch.simulation import run_in_process
from server_app.reporting import Reporter

def show(event):
    if event.text.startswith(("Round 20/", "Round 110/")):
        print(psutil.Process().memory_info().rss)

run_in_process(compose_config(sys.argv[2:]), RunFolder(Path(sys.argv[1])), Reporter(show))
"""


@pytest.mark.drill
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(train, small_overrides, tmp_path):
    rng = random.Random(0)
    moments = [f"{rng.uniform(0.2, 1.6):.2f}" for _ in range(3)] + ["writing", "written"]
    rng.shuffle(moments)
    settings = ("rounds=14", "foogd.refresh_every=3", "privacy.budget=1")
    command = [
        sys.executable,
        "-c",
        KILLER,
        tmp_path,
        " ".join(moments),
        *small_overrides(*settings),
    ]
    # Forking is safe only while no library has started threads of its own.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    exits = [int(line.split()[1]) for line in result.stdout.splitlines() if line.startswith("exit")]
    assert exits[-1] == 0, result.stderr
    assert set(exits) == {0, -signal.SIGKILL}
    assert exits.count(-signal.SIGKILL) >= 3

    folder, unbroken = RunFolder(tmp_path), train(*settings).folder
    assert folder.model_file.read_bytes() == unbroken.model_file.read_bytes()
    assert [line["round"] for line in folder.metrics()] == list(range(1, 15))
    assert not list(tmp_path.glob(".*.tmp"))


@pytest.mark.drill
def test_memory_is_flat_from_round_20_to_round_110(small_overrides, tmp_path):
    # The model is wide enough that keeping one copy a round would add a sixth.
    shape = ("rounds=110", "model.width=1.5", "data.max_per_site=4", "foogd.refresh_every=10")
    command = [sys.executable, "-c", WATCHER, tmp_path, *small_overrides(*shape)]
    early, late = map(int, subprocess.check_output(command, text=True, timeout=900).split())
    assert late <= 1.1 * early
