"""Deployed runs over a link whose sites are real, and whose faults are scripted."""

import itertools
import json
from collections import Counter

import pytest
from safetensors.torch import load_file

from client_app.handlers import respond_to_all
from fedwild.errors import FedWildError
from fedwild.messages import batching, wire
from fedwild.messages.wire import unpack_json
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from server_app.reporting import Reporter
from server_app.run import execute
from strategies.sites import federation
from strategies.sites.link import Failure, Node

SITES = ("dusk", "paper", "rust")
OVERRIDES = [
    "recipe=fedavg",
    "without=[mahalanobis,calibration]",
    "data.image_size=12",
    "model.width=0.25",
    "train.epochs=1",
    "rounds=4",
    "sites.expected=3",
    "round.patience=0.2",
]
SILENCE = object()
OFFLINE = Failure("it went offline", may_pass=True)


class Sites:
    """A Link. `fault(site, step, round)` may return a Failure or SILENCE in place of a reply."""

    grid, is_simulated = None, False

    def __init__(self, folder, stripes):
        self._folder, self._stripes = folder, stripes
        self.fault = lambda site, step, number: None
        self.online, self.asked, self.abandoned = {}, [], []
        self._policies, self._replies, self._tickets = {}, {}, map(str, itertools.count())
        for site in SITES:
            self.connect(site)

    def connect(self, site, registered_as=None, **policy):
        node = next((n for n, file in self._policies.items() if file.stem == site), None)
        node = len(self._policies) if node is None else node
        data = {"default": str(self._stripes / site)}
        self._policies[node] = self._folder / f"{site}.yaml"
        self._policies[node].write_text(
            json.dumps({"name": site, "state": site, "data": data} | policy)
        )
        self.online[node] = Node(
            site if registered_as is None else registered_as, next(self._tickets)
        )

    def disconnect(self, site):
        self.online = {n: each for n, each in self.online.items() if self._policies[n].stem != site}

    def nodes(self):
        return dict(self.online)

    def window(self, size):
        return 1000

    def send(self, node, step, body, lifetime, work):
        first = batching.unpack(body)[0] if body.startswith(batching.MARK) else body
        site, inbox, ticket = self._policies[node].stem, wire.decode(first), next(self._tickets)
        number = unpack_json(inbox["request"])["round"]
        self.asked.append((site, step, number, inbox))
        fault = self.fault(site, step, number)
        self._replies[ticket] = fault or respond_to_all(body, {"policy": str(self._policies[node])})
        return ticket

    def collect(self, ticket, until):
        return None if self._replies[ticket] is SILENCE else self._replies.pop(ticket)

    def abandon(self, ticket):
        self.abandoned.append(self._replies.pop(ticket))

    def train(self, *overrides, resume=False):
        self.run = RunFolder(self._folder / "run")
        config = compose_config([*OVERRIDES, *overrides])
        execute(config, self.run, self, Reporter(lambda event: None), resume=resume)
        return self.run.metrics()

    def weights_sent(self, site, number):
        return next(box for *about, box in self.asked if about == [site, "train", number])[
            "weights"
        ]


@pytest.fixture
def deploy(tmp_path_factory, stripes, monkeypatch):
    monkeypatch.setattr(federation, "POLL_SECONDS", 0.01)
    return lambda: Sites(tmp_path_factory.mktemp("deployment"), stripes)


@pytest.fixture
def sites(deploy):
    return deploy()


def at(site, step, rounds, outcome):
    """Return a fault that strikes one site's step in some rounds."""
    return lambda *asked: (
        (outcome() if callable(outcome) else outcome)
        if asked[:2] == (site, step) and asked[2] in rounds
        else None
    )


def rounds_of(site, lines, key="contributed"):
    return [line["round"] for line in lines if site in line[key]]


def test_a_round_ends_at_its_deadline_and_names_the_straggler(sites):
    sites.fault = at("dusk", "train", [2], SILENCE)
    lines = sites.train("round.deadline=77")
    assert lines[1]["invited"] == list(SITES)
    assert lines[1]["contributed"] == ["paper", "rust"]
    assert lines[1]["absent"] == {"dusk": "it missed the deadline of 77 s"}
    assert sites.abandoned == [SILENCE]
    assert rounds_of("dusk", lines) == [1, 3, 4]


def test_a_site_that_is_always_late_is_invited_ever_less_often(sites):
    sites.fault = at("dusk", "train", range(99), SILENCE)
    assert rounds_of("dusk", sites.train("rounds=9"), "invited") == [1, 2, 4, 8]


def test_misses_far_apart_do_not_add_up(sites):
    sites.fault = at("dusk", "train", [1, 3, 5], SILENCE)
    assert rounds_of("dusk", sites.train("rounds=6")) == [2, 4, 6]


def test_a_site_that_is_still_busy_is_not_invited(sites):
    sites.fault = lambda site, step, number: SILENCE if site == "dusk" and number >= 2 else None
    lines = sites.train()
    assert rounds_of("dusk", lines, "invited") == [1, 2]
    assert rounds_of("dusk", lines, "absent") == [2, 3, 4]


def test_a_site_leaves_and_rejoins_from_the_global_model(sites, same_weights):
    def fault(site, step, number):
        if (site, step, number) == ("dusk", "train", 2):
            sites.disconnect("dusk")
            return OFFLINE
        if (site, step, number) == ("rust", "train", 3):
            sites.connect("dusk")
        return None

    sites.fault = fault
    lines = sites.train()
    assert rounds_of("dusk", lines) == [1, 4]
    assert [line["absent"] for line in lines[1:]] == [{"dusk": "it went offline"}] * 2 + [{}]
    assert same_weights(sites.weights_sent("dusk", 4), sites.weights_sent("rust", 4))


def test_a_newcomer_starts_from_the_global_model_and_score_model(sites, same_weights):
    sites.fault = at("rust", "train", [1], lambda: sites.connect("zoo"))
    foogd = ["refresh_every=1", "refresh_exchanges=1", "final_exchanges=1", "local_steps=1"]
    lines = sites.train("rounds=2", "methods=[foogd]", *(f"foogd.{each}" for each in foogd))
    assert rounds_of("zoo", lines) == [2]
    sent = {site: box for site, step, number, box in sites.asked if (step, number) == ("train", 2)}
    for channel in ("weights", "score_model"):
        assert same_weights(sent["zoo"][channel], sent["rust"][channel])


def test_a_missed_quorum_is_tried_again_once_the_sites_are_back(sites, deploy, same_weights):
    strikes = Counter()

    def fault(site, step, number):
        strikes[site] += (step, number) == ("train", 2)
        first_try = (step, number, strikes[site]) == ("train", 2, 1)
        return OFFLINE if first_try and site != "rust" else None

    sites.fault = fault
    assert all(line["contributed"] == list(SITES) for line in sites.train())
    (untroubled := deploy()).train()
    assert same_weights(load_file(sites.run.model_file), load_file(untroubled.run.model_file))


def test_without_a_quorum_the_run_stops_says_why_and_can_resume(sites):
    def power_cut():
        sites.disconnect("dusk")
        sites.disconnect("paper")

    sites.fault = at("rust", "train", [2], power_cut)
    with pytest.raises(FedWildError, match=r"(?s)Round 3.*needs 2.*dusk, paper: it went offline"):
        sites.train()
    assert len(sites.run.metrics()) == 2
    sites.connect("dusk")
    lines = sites.train(resume=True)
    assert [line["contributed"] for line in lines[2:]] == [["dusk", "rust"]] * 2


def test_too_few_sites_at_the_start_are_reported_with_their_reasons(sites):
    sites.connect("paper", data={"other": "x"})
    with pytest.raises(FedWildError, match=r"(?s)2 sites joined.*paper: refused: .*no data set"):
        sites.train("round.patience=9999")


def test_a_site_that_mends_its_policy_joins_without_a_restart(sites):
    def mend():
        before = sites.nodes()
        sites.connect("paper")
        sites.online = before

    sites.connect("paper", channels=["count"])
    sites.fault = at("rust", "train", [1], mend)
    lines = sites.train("sites.expected=2")
    assert "does not let these channels leave" in lines[0]["absent"]["paper"]
    assert rounds_of("paper", lines) == [3, 4]


@pytest.mark.parametrize(
    ("registered_as", "known_as", "reason"),
    [("zoo", "zoo", "its key is that of 'zoo'"), ("", "node 3", "already the site 'dusk'")],
)
def test_a_node_cannot_take_another_sites_name(sites, registered_as, known_as, reason):
    sites.connect("zoo", registered_as, name="dusk")
    [line] = sites.train("rounds=1")
    assert line["contributed"] == list(SITES)
    assert reason in line["absent"][known_as]
    assert {step for site, step, *_ in sites.asked if site == "zoo"} == {"hello"}


def test_a_secure_sum_is_redone_without_a_site_that_drops_out(sites, tmp_path):
    from fedwild.privacy.masks import generate_key, public_key

    keys = {site: generate_key() for site in (*SITES, "zoo")}
    peers = {site: public_key(key).hex() for site, key in keys.items()}
    for site, key in keys.items():
        (tmp_path / site).write_text(key.hex())
        sites.connect(site, secure_sum={"key": str(tmp_path / site), "peers": peers})
    sites.fault = at("paper", "train", [1], OFFLINE)
    lines = sites.train("methods=[secure_sum]", "rounds=2")
    assert [line["contributed"] for line in lines] == [["dusk", "rust", "zoo"], sorted(keys)]


def test_weak_sites_train_the_whole_of_a_model_of_their_level(sites, tmp_path):
    sites.train("rounds=1")
    parent = sites.run.path.rename(tmp_path / "parent")
    sites.connect("rust", device={"level": 4})
    sites.asked.clear()
    (line,) = sites.train("rounds=1", f"start_from={parent}", "model.level=4")
    assert line["contributed"] == list(SITES)
    assert len(sites.weights_sent("rust", 1)["backbone.0.weight"]) < 8
    assert all(str(parent) not in str(unpack_json(box["request"])) for *_, box in sites.asked)


def test_each_site_is_sent_a_frozen_encoder_once_and_needs_no_other_copy(sites, tiny_encoder):
    sites.connect("zoo", domain="zoo")
    sites.fault = at("rust", "encoder", [1], OFFLINE)
    pretrained = ("model=pretrained", f"model.encoder={tiny_encoder}", "data.holdout=zoo")
    lines = sites.train(*pretrained, "sites.expected=4")
    assert [len(line["contributed"]) for line in lines] == [2, 3, 3, 3]
    sent = Counter(site for site, step, *_ in sites.asked if step == "encoder")
    assert sent == {"dusk": 1, "paper": 1, "rust": 2, "zoo": 1}
    assert sites.run.summary()["domains"]["zoo"]["n"] == 60
    assert not [
        box for *_, box in sites.asked if str(tiny_encoder) in str(unpack_json(box["request"]))
    ]
