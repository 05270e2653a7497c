"""A simulation on a Ray cluster that is already running."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from fedwild_cli.launch.supervisor import supervised

SCRIPTS = Path(sys.executable).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster():
    """Two nodes on loopback, with a core each. Yields the address, and each node's process."""
    port, nodes = free_port(), []
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        quiet = {"HOME": str(home), "RAY_TMPDIR": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
        environment = os.environ | quiet | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        head = ["--head", f"--port={port}", "--include-dashboard=false"]
        for name, role in (("head", head), ("other", [f"--address=127.0.0.1:{port}"])):
            (folder := home / name).mkdir()
            log = stack.enter_context((home / f"{name}.log").open("w"))
            command = [SCRIPTS / "ray", "start", "--block", "--num-cpus=1", *role]
            command += ["--node-ip-address=127.0.0.1", "--object-store-memory=200000000"]
            command += [
                "--dashboard-agent-listen-port=0",
                "--min-worker-port=0",
                "--max-worker-port=0",
            ]
            environment["PYTHONUNBUFFERED"] = "1"
            nodes.append(
                stack.enter_context(supervised([*map(str, command)], folder, environment, log))
            )
            until = time.monotonic() + 120
            while "Ray runtime started" not in (text := (home / f"{name}.log").read_text()):
                assert time.monotonic() < until, text
                assert nodes[-1].poll() is None, text
                time.sleep(0.2)
        yield f"127.0.0.1:{port}", nodes


@pytest.mark.flower
@pytest.mark.slow
def test_two_nodes_share_the_sites_and_give_the_same_weights(
    cluster, train, small_overrides, same_weights, tmp_path
):
    address, nodes = cluster
    overrides = small_overrides("recipe=fedavg", "engine=flower", f"ray_address={address}")
    command = [SCRIPTS / "fedwild", "run", *overrides, "--out", tmp_path / "run"]
    worked = set()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        log = []
        for line in run.stderr:
            log.append(line)
            for node in nodes if line.startswith("Round 1") else ():
                family = psutil.Process(node.pid).children(recursive=True)
                worked |= {
                    node.pid for each in family if "ClientAppActor" in " ".join(each.cmdline())
                }

    assert run.returncode == 0, "".join(log)
    assert len(worked) == 2
    assert same_weights(
        load_file(tmp_path / "run" / "model.safetensors"), train("recipe=fedavg").weights
    )
    assert all(node.poll() is None for node in nodes), "the cluster is left running"


def test_an_address_at_which_nothing_listens_is_refused_at_once(command, small_overrides, tmp_path):
    overrides = small_overrides("engine=flower", f"ray_address=127.0.0.1:{free_port()}")
    code, _, errors = command("run", *overrides, "--out", tmp_path / "run")
    assert (code, "no Ray head answers" in errors) == (2, True)
