"""All that FedWild takes from Flower beyond its public API. Each is imported when it is used."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr.serverapp import Grid


def is_flowers_simulation(grid: "Grid") -> bool:
    """Say whether a Grid is that of Flower's simulation engine."""
    from flwr.superlink.grid import InMemoryGrid

    return isinstance(grid, InMemoryGrid)


def stand_in_for_flowers_runtime() -> None:
    """Let messages be made in a process that Flower did not start."""
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("task_id", "run_id", "node_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, 1)
