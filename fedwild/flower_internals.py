"""All that FedWild takes from Flower beyond its public API. Each is imported when it is used.

Flower has no public way to submit and queue runs from Python, to vet an app before a site runs
it, to try a site's key, to name an error's code, or to tell a simulation from a deployment.
"""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Any

NAMES = {
    "flwr.cli.build": ["build_fab_from_disk"],
    "flwr.cli.flower_config": ["read_superlink_connection", "write_superlink_connection"],
    "flwr.cli.typing": ["SuperLinkConnection"],
    "flwr.cli.utils": ["flwr_cli_exc_handler", "init_http_client_from_connection"],
    "flwr.common.config": ["parse_config_args"],
    "flwr.common.constant": ["ErrorCode", "SubStatus"],
    "flwr.common.serde": ["user_config_to_proto"],
    "flwr.proto": ["control_pb2", "fleet_pb2", "runtime_pb2"],
    "flwr.supercore.app_utils": ["start_parent_process_monitor"],
    "flwr.supercore.constant": ["NodeStatus", "TaskType"],
    "flwr.supercore.heartbeat": ["HeartbeatSender", "make_task_heartbeat_fn_http"],
    "flwr.supercore.interceptors": ["RuntimeTokenHttpInterceptor"],
    "flwr.supercore.object_ref": ["load_app"],
    "flwr.supercore.primitives.asymmetric": ["public_key_to_bytes", "sign_message"],
    "flwr.supercore.retry": ["make_simple_http_retry_invoker"],
    "flwr.supercore.runtime": ["RuntimeHttpClient"],
    "flwr.supercore.task_identity": ["TaskIdentity"],
    "flwr.supercore.utils": ["get_flwr_home"],
    "flwr.superlink.grid": ["InMemoryGrid"],
    "flwr.supernode.runtime.run_clientapp": ["pull_task_input", "push_message", "push_task_output"],
}


def __getattr__(name: str) -> Any:
    for module, names in NAMES.items():
        if name in names:
            return getattr(import_module(module), name, None) or import_module(f"{module}.{name}")
    raise AttributeError(name)


def fleet_is_http() -> bool:
    """Say whether the installed Flower's sites speak HTTP, on the port of the Control API."""
    return tuple(map(int, version("flwr").split(".")[:2])) >= (1, 40)


def is_flowers_simulation(grid: object) -> bool:
    """Say whether a Grid is that of Flower's simulation engine."""
    # Its module takes seconds to import, and is loaded already if the Grid is one.
    return "flwr.superlink.grid" in sys.modules and isinstance(grid, __getattr__("InMemoryGrid"))


def stand_in_for_flowers_runtime() -> None:
    """Let messages be made in a process that Flower did not start."""
    identity = __getattr__("TaskIdentity")
    for name in ("task_id", "run_id", "node_id"):
        try:
            getattr(identity, name)
        except RuntimeError:
            setattr(identity, name, 1)
