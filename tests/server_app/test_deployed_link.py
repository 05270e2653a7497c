"""The link over a Grid that behaves as a deployment's does when sites fail."""

import threading
import time
from types import SimpleNamespace

import pytest
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.task_identity import TaskIdentity

from fedwild.messages.wire import to_records
from strategies.sites import link as grid_link
from strategies.sites.link import Failure, GridLink

NODE = 7


class FakeGrid:
    def __init__(self):
        self.node = NodeInfo(node_id=NODE, name="a", last_activated_at="monday")
        self.requests, self.replies = {}, {}
        self.upload_finished = threading.Event()
        self.upload_finished.set()

    def get_nodes(self):
        return [self.node] if self.node else []

    def push_messages(self, messages):
        ticket = f"ticket-{len(self.requests)}"
        [self.requests[ticket]] = messages
        return [ticket]

    def pull_messages(self, tickets):
        self.upload_finished.wait()
        return [self.replies.pop(ticket) for ticket in tickets if ticket in self.replies]

    def answer(self, ticket, outcome):
        content = outcome if isinstance(outcome, Error) else to_records(outcome)
        self.replies[ticket] = Message(content, reply_to=self.requests[ticket])


@pytest.fixture
def deployed(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(grid_link, "DOWNLOAD_GRACE", 0.5)
    monkeypatch.setattr(grid_link, "SECONDS_BETWEEN_CHECKS", 0)
    grid = FakeGrid()
    link = GridLink(grid)
    link.nodes()
    ticket = link.send(NODE, "train", b"round 1", 60, work=1)
    yield SimpleNamespace(grid=grid, link=link, ticket=ticket)
    grid.upload_finished.set()


def test_a_late_reply_never_enters_the_next_round(deployed):
    grid, link = deployed.grid, deployed.link
    assert link.collect(deployed.ticket, time.monotonic()) is None
    link.abandon(deployed.ticket)
    second = link.send(NODE, "train", b"round 2", 60, work=1)
    grid.answer(deployed.ticket, b"stale")
    assert link.collect(second, time.monotonic()) is None
    grid.answer(second, b"fresh")
    assert link.collect(second, time.monotonic()) == b"fresh"


def test_a_timely_reply_outlives_the_wait_for_a_straggler(deployed):
    assert deployed.grid.requests[deployed.ticket].metadata.ttl > 2 * 60
    deployed.grid.answer(deployed.ticket, b"in time")
    assert deployed.link.collect(deployed.ticket, time.monotonic() - 60) == b"in time"


def test_an_upload_that_never_ends_does_not_hold_up_the_round(deployed):
    deployed.grid.upload_finished.clear()
    started = time.monotonic()
    assert deployed.link.collect(deployed.ticket, started + 0.1) is None
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (None, "it went offline"),
        (NodeInfo(node_id=NODE, name="a", last_activated_at="tuesday"), "it restarted"),
    ],
)
def test_a_node_that_has_lost_its_request_does_not_cost_the_deadline(deployed, node, reason):
    deployed.grid.node = node
    assert deployed.link.collect(deployed.ticket, time.monotonic() + 60) == Failure(reason, True)


def test_a_reply_sent_just_before_leaving_counts(deployed):
    deployed.grid.answer(deployed.ticket, b"goodbye")
    deployed.grid.node = None
    assert deployed.link.collect(deployed.ticket, time.monotonic()) == b"goodbye"


@pytest.mark.parametrize(
    ("code", "words", "may_pass"),
    [
        (ErrorCode.INVALID_FAB, r"refused: \x1b[2J", False),
        (ErrorCode.CLIENT_APP_CRASHED, "process died", True),
        (ErrorCode.UNKNOWN, r"it failed: \x1b[2J", True),
    ],
)
def test_flowers_errors_become_short_plain_reasons(deployed, code, words, may_pass):
    deployed.grid.answer(deployed.ticket, Error(code, "\x1b[2J" * 1000))
    failure = deployed.link.collect(deployed.ticket, time.monotonic())
    assert words in failure.reason
    assert len(failure.reason) < 1000
    assert failure.may_pass == may_pass
