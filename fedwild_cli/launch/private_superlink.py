"""A SuperLink, with Ray below it, that serves one simulation and calls nobody."""

import os
import secrets
import site
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import tomli_w

from fedwild.data.cache import cache_root
from fedwild.errors import FedWildError, InputError
from fedwild_cli.launch.flower_run import SuperLink, flower_environment
from fedwild_cli.launch.supervisor import supervised

PATIENCE = 10
MOST_NODES = 64
"""Simulated nodes, each of which keeps one of the cluster's workers busy."""


@dataclass(frozen=True)
class Cluster:
    """Its machines must see FedWild, the data and `shared_folder` at the same paths."""

    address: str
    shared_folder: Path
    """Where Flower unpacks the app, which every worker loads."""

    def __post_init__(self) -> None:
        host, _, port = self.address.rpartition(":")
        try:
            # Ray itself would go on trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), PATIENCE).close()
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"ray_address={self.address}: no Ray head answers there ({error}). Give the "
                "HOST:PORT that `ray start --head` printed."
            ) from None
        self.shared_folder.mkdir(parents=True, exist_ok=True)

    def environment(self) -> dict[str, str]:
        """Return what makes Flower's Ray join it."""
        return {"RAY_ADDRESS": self.address}


START_PATIENCE = 120
LONGEST_TEMPORARY_PATH = 24
"""Ray puts sockets below its folder, and a socket's path may have 107 bytes."""
RAY_TUNING = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_memory_monitor_refresh_ms": "2000",
    "RAY_event_stats": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "RAY_raylet_check_gc_period_milliseconds": "2000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "2",
}
"""Reports that nobody reads, and frequent housekeeping, would take the workers' cores."""


@contextmanager
def private_superlink(cluster: Cluster | None = None) -> Iterator[SuperLink]:
    """Yield a running SuperLink on loopback. Every process and file of it goes with the block."""
    short = len(tempfile.gettempdir()) <= LONGEST_TEMPORARY_PATH
    parent = cluster.shared_folder if cluster else None if short else "/tmp"
    home, port = Path(tempfile.mkdtemp(prefix="fw", dir=parent)), _free_port()
    environment = _environment(home, port) | (cluster.environment() if cluster else _own_ray(home))
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--disable-runtime-dependency-installation"]
    with (
        (home / "superlink.log").open("w+") as log,
        supervised(command, home, environment, log) as process,
    ):
        if not _comes_up(process, port):
            log.seek(0)
            raise FedWildError(
                f"Flower's SuperLink did not start. Try engine=inprocess.\n{log.read()[-2000:]}"
            )
        yield SuperLink("private", environment)


def _environment(home: Path, port: int) -> dict[str, str]:
    connections = {"private": {"address": f"127.0.0.1:{port}", "insecure": True}}
    (home / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))
    # Without this file in HOME, Ray asks the clouds' metadata addresses which one it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    real_cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    return flower_environment(os.environ) | {
        "HOME": str(home),
        "XDG_CACHE_HOME": real_cache,
        "PYTHONUSERBASE": site.getuserbase(),
        "FEDWILD_CACHE": str(cache_root()),
        "FLWR_HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
        "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
    }


def _own_ray(home: Path) -> dict[str, str]:
    return {
        "RAY_TMPDIR": str(home),
        "RAY_ADDRESS": "local",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # Despite its name, this keeps Ray on loopback on every system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        **RAY_TUNING,
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _comes_up(process: "Popen[str]", port: int) -> bool:
    until = time.monotonic() + START_PATIENCE
    while process.poll() is None and time.monotonic() < until:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.1)
    return False
