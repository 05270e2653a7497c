"""A Ray cluster that is already running, and that a simulation attaches to."""

import socket
from dataclasses import dataclass
from pathlib import Path

from fedwild.errors import InputError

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
