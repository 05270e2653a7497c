"""Takes pending tasks from the Runtime API of a SuperLink or SuperNode."""

import os
from typing import NamedTuple

import httpx
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.runtime import RuntimeHttpClient

from fedwild_cli.serving.flower_command import FlowerCommand


class Task(NamedTuple):
    """A run to serve, or a message to answer."""

    kind: str
    token: str


class RuntimeApi:
    """The SuperExec's side of the API."""

    def __init__(self, command: FlowerCommand) -> None:
        self._command = command
        authority = command.authority.read_bytes() if command.authority else None
        self._client = RuntimeHttpClient.from_server_address(
            command.address, not authority, authority, []
        )

    def take(self, *kinds: TaskType) -> Task | None:
        """Claim the oldest pending task. There is none while the API is starting or stopping."""
        try:
            taken = self._client.AcquireTask(AcquireTaskRequest(supported_task_types=kinds))
        except httpx.HTTPError:
            return None
        return Task(taken.task.type, taken.token) if taken.token else None

    def arguments_for(self, task: Task) -> list[str]:
        """Return the arguments of `flwr-serverapp`."""
        authority = self._command.authority
        return [
            f"--runtime-api-address={self._command.address}",
            f"--token={task.token}",
            f"--parent-pid={os.getpid()}",
            f"--root-certificates={authority.resolve()}" if authority else "--insecure",
        ]
