"""Takes pending tasks from the Runtime API of a SuperLink or SuperNode."""

import os
from contextlib import suppress
from typing import NamedTuple

import httpx
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fedwild_cli.serving.flower_command import FlowerCommand


class Task(NamedTuple):
    """A run to serve, or a message to answer."""

    kind: str
    app_hash: str
    """A SuperNode has checked it against the bytes of the app."""
    token: str


class RuntimeApi:
    """The SuperExec's side of the API."""

    def __init__(self, command: FlowerCommand) -> None:
        self._command = command
        self._client = self._connect()

    def take(self, *kinds: TaskType) -> Task | None:
        """Claim the oldest pending task. There is none while the API is starting or stopping."""
        try:
            taken = self._client.AcquireTask(AcquireTaskRequest(supported_task_types=kinds))
        except httpx.HTTPError:
            return None
        return Task(taken.task.type, taken.task.fab_hash, taken.token) if taken.token else None

    def arguments_for(self, task: Task, parent: int | None = None) -> list[str]:
        """Return the arguments of `flwr-serverapp` or `flwr-clientapp`."""
        authority = self._command.authority
        return [
            f"--runtime-api-address={self._command.address}",
            f"--token={task.token}",
            f"--parent-pid={parent or os.getpid()}",
            f"--root-certificates={authority.resolve()}" if authority else "--insecure",
        ]

    def refuse_app(self, task: Task) -> None:
        """Answer a task's message with an error, without unpacking its app."""
        # The SuperNode withdraws a task if it fails to download the message.
        with (
            suppress(httpx.HTTPError),
            self._connect(RuntimeTokenHttpInterceptor(task.token)) as client,
        ):
            message, context, _, _ = pull_task_input(client)
            refusal = Error(ErrorCode.INVALID_FAB, "The site does not accept this app.")
            push_message(client, Message(refusal, reply_to=message), context)
            push_task_output(client, None, SubStatus.COMPLETED, "")

    def _connect(self, *interceptors: ProtobufClientInterceptor) -> RuntimeHttpClient:
        authority = self._command.authority.read_bytes() if self._command.authority else None
        return RuntimeHttpClient.from_server_address(
            self._command.address, not authority, authority, interceptors
        )
