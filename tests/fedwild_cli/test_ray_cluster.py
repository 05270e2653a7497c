"""A simulation on a Ray cluster that is already running."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from fedwild_cli.launch.supervisor import supervised

SCRIPTS = Path(sys.executable).parent
TWO_NODES = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
own = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
nodes = [cluster.add_node(**own, dashboard_agent_listen_port=0) for _ in range(2)]
print("Ready", cluster.address, *(node.all_processes["raylet"][0].process.pid for node in nodes))
signal.pause()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster():
    """Two nodes on loopback, with a core each. Yields the address, and each node's process."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        quiet = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        environment = os.environ | quiet | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [sys.executable, "-u", "-c", TWO_NODES]
        with supervised(command, Path(home), environment, subprocess.PIPE) as started:
            log = []
            for line in started.stdout:
                if line.startswith("Ready"):
                    _, address, *nodes = line.split()
                    yield address, [psutil.Process(int(node)) for node in nodes]
                    return
                log.append(line)
            pytest.fail("".join(log))


@pytest.mark.flower
@pytest.mark.slow
@pytest.mark.drill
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
                family = node.children(recursive=True)
                worked |= {
                    node.pid for each in family if "ClientAppActor" in " ".join(each.cmdline())
                }

    assert run.returncode == 0, "".join(log)
    assert len(worked) == 2
    assert same_weights(
        load_file(tmp_path / "run" / "model.safetensors"), train("recipe=fedavg").weights
    )
    assert all(node.status() != psutil.STATUS_ZOMBIE for node in nodes), (
        "the cluster is left running"
    )


def test_an_address_at_which_nothing_listens_is_refused_at_once(command, small_overrides, tmp_path):
    overrides = small_overrides("engine=flower", f"ray_address=127.0.0.1:{free_port()}")
    code, _, errors = command("run", *overrides, "--out", tmp_path / "run")
    assert (code, "no Ray head answers" in errors) == (2, True)
