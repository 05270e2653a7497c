"""Simulated sites travel in batches."""

import math

import torch

from client_app.handlers import respond_to_all
from fedwild.messages import batching, wire
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from server_app.reporting import Reporter
from server_app.run import execute
from strategies.sites import link as links
from strategies.sites.link import BatchingLink, Failure, Node


class TwoNodes:
    grid, is_simulated = None, True

    def __init__(self, respond):
        self._respond, self._requests = respond, {}
        self.sent, self.most_pending = [], 0

    def nodes(self):
        return {4: Node(), 7: Node()}

    def send(self, node, step, body, lifetime, work):
        self.sent.append((node, batching.unpack(body)))
        self.most_pending = max(self.most_pending, len(self._requests) + 1)
        self._requests[ticket := str(len(self.sent))] = body
        return ticket

    def collect(self, ticket, until):
        return self._respond(self._requests.pop(ticket))


def message(number):
    return wire.encode({"own": {"n": torch.tensor(number)}, "shared": {"model": torch.ones(1000)}})


def test_a_batch_holds_a_shared_frame_once():
    bodies = [message(number) for number in range(10)]
    batch = batching.pack(bodies)
    assert batching.unpack(batch) == bodies
    assert len(batch) < 2 * len(bodies[0])


def test_work_is_spread_evenly_and_each_reply_finds_its_request():
    link = BatchingLink(nodes := TwoNodes(lambda batch: batch))
    link.nodes()
    tickets = {work: link.send(0, "train", message(work), None, work) for work in (1, 2, 3, 4, 10)}

    assert all(link.collect(ticket, math.inf) == message(n) for n, ticket in tickets.items())
    loads = [sum(int(wire.decode(each)["own"]["n"]) for each in own) for _, own in nodes.sent]
    assert loads == [10, 10]


def test_a_lost_batch_fails_each_of_its_sites():
    link = BatchingLink(TwoNodes(lambda batch: Failure("it died", may_pass=True)))
    link.nodes()
    tickets = [link.send(0, "train", message(number), None, 1) for number in range(5)]
    assert {link.collect(ticket, math.inf).reason for ticket in tickets} == {"it died"}


def test_many_sites_give_the_same_weights_with_few_parcels_under_way(
    train, small_overrides, same_weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(links, "MOST_REQUESTS", 2)
    overrides = ("recipe=fedavg", "data.sites_per_domain=7", "rounds=1", "train.epochs=1")
    nodes, folder = (
        TwoNodes(lambda batch: respond_to_all(batch, {"partition-id": 0})),
        RunFolder(tmp_path),
    )
    nodes.most_pending, send = 0, nodes.send

    def counting_after_hello(node, step, *rest):
        if step == "enrol":
            nodes.most_pending = 0
        return send(node, step, *rest)

    nodes.send = counting_after_hello
    config = compose_config(small_overrides(*overrides))
    execute(config, folder, BatchingLink(nodes), Reporter(lambda event: None), resume=False)

    assert same_weights(TrainedModel.load(folder).weights, train(*overrides).weights)
    assert 2 < nodes.most_pending <= 2 * links.WAVES
