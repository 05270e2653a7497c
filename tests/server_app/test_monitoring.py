"""Sites raise alarms about their new data, and the server retrains only when one does."""

import itertools
import json
import shutil

import pytest

from client_app.handlers import respond
from fedwild.errors import InputError
from fedwild.messages import wire
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from server_app.monitoring import ask_for_alarms
from server_app.reporting import Reporter
from server_app.run import execute
from strategies.sites.link import Node

SITES = ("paper", "rust")
CLASSES = ("across", "checks", "down")
SWAPPED = ("down", "checks", "across")
SETTINGS = [
    *("recipe=fedavg", "methods=[drift]", "drift.window=60", "data.test_share=0.3", "rounds=10"),
    *("data.image_size=12", "model.width=0.5", "model.norm=group", "train.batch_size=8"),
]


@pytest.fixture
def collect(tmp_path, write_stripes):
    """Give a site 20 new images of each class, in folders of these names."""
    seeds = itertools.count()

    def collect(site, folders=CLASSES):
        for pattern, folder in zip(CLASSES, folders, strict=True):
            write_stripes(drawn := tmp_path / "drawn", pattern, site, 20, seed := next(seeds))
            (target := tmp_path / "data" / site / folder).mkdir(parents=True, exist_ok=True)
            for image in drawn.iterdir():
                image.rename(target / f"{seed}-{image.name}")

    for site in SITES:
        collect(site)
    return collect


class DeployedSites:
    """A Link to sites with policies of their own, which keeps their replies."""

    grid, is_simulated = None, False

    def __init__(self, folder):
        self.folder, self.replies = folder, []
        for site in SITES:
            self.write_policy(site)

    def write_policy(self, site, **policy):
        basics = {"name": site, "state": site, "data": {"default": f"data/{site}"}}
        (self.folder / f"{site}.yaml").write_text(json.dumps(basics | policy))

    def nodes(self):
        return dict(enumerate(map(Node, SITES)))

    def window(self, size):
        return 1000

    def send(self, node, step, body, lifetime, work):
        self.replies.append(respond(body, {"policy": str(self.folder / f"{SITES[node]}.yaml")}))
        return str(len(self.replies) - 1)

    def collect(self, ticket, until):
        return self.replies[int(ticket)]


def test_swapped_labels_raise_an_alarm_and_retraining_restores_accuracy(command, collect, tmp_path):
    old, new, data = tmp_path / "old", tmp_path / "new", tmp_path / "data"

    def printed(*arguments):
        code, output, errors = command(*arguments, "--json")
        assert code == 0, errors
        return json.loads(output)

    simulation = ["engine=inprocess", f"data.path={data}", "data.sites_per_domain=1"]
    assert command("run", *SETTINGS, *simulation, "data.max_per_site=60", "--out", old)[0] == 0
    monitor = ["monitor", old, "--retrain", new, "--set", "rounds=30"]
    for site in SITES * 2:
        collect(site)
    quiet = printed(*monitor)
    assert (quiet["alarm"], quiet["retrained"], new.exists()) == (False, None, False)
    assert quiet["sites"]["rust-0"]["windows_tested"] == {"input": 2, "concept": 2}

    shutil.rmtree(data / "rust")
    for _ in range(2):
        collect("rust", SWAPPED)
    result = printed(*monitor)
    alarms = {name: list(site.values())[:2] for name, site in result["sites"].items()}
    assert alarms == {"paper-0": [False, False], "rust-0": [False, True]}

    collect("rust", SWAPPED)
    fresh = tmp_path / "fresh"
    for image in data.glob("rust/*/2[4-6]-*"):
        (fresh / image.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, fresh / image.parent.name)
    before, after = (printed("evaluate", run, fresh) for run in (old, new))
    assert (after["n"], before["metrics"]["accuracy"] < 0.4) == (60, True)
    assert after["metrics"]["accuracy"] > 0.9
    thresholds = [TrainedModel.load(RunFolder(run)).guard["thresholds"] for run in (old, new)]
    assert any(not each.equal(thresholds[1][name]) for name, each in thresholds[0].items())
    again = printed("monitor", new)
    assert (again["alarm"], again["sites"]["rust-0"]["windows_tested"]["concept"]) == (False, 1)


def test_deployed_sites_send_only_alarms_and_only_if_their_policy_lets_them(
    command, collect, tmp_path
):
    sites, run, events = DeployedSites(tmp_path), RunFolder(tmp_path / "run"), []
    reporter = Reporter(events.append)
    execute(compose_config([*SETTINGS, "sites.expected=2"]), run, sites, reporter, resume=False)
    needed = [name for name in run.config().channels() if not name.startswith("drift")]
    sites.write_policy("paper", channels=needed)
    for site in SITES:
        collect(site, SWAPPED)
    sites.replies.clear()

    assert ask_for_alarms(run, sites, reporter) == {
        "paper": None,
        "rust": {
            "input_shift": False,
            "concept_drift": True,
            "windows_tested": {"input": 1, "concept": 1},
        },
    }
    assert "paper: its policy does not let drift_alarms leave." in reporter.warnings
    sent = [sorted(wire.decode(reply)) for reply in sites.replies]
    assert sent == [["profile"], ["profile"], [], ["drift_alarms", "drift_windows"]]
    assert "drift_alarms" in (tmp_path / "rust" / "egress.jsonl").read_text()

    own = ["monitor", run.path, tmp_path / "data" / "rust", "--state", tmp_path / "rust", "--json"]
    details = json.loads(command(*own)[1])
    assert (details["images"]["new"], details["false_alarms"]) == (0, 0.05 / 2)
    assert details["tests"]["concept"]["first_alarm"]["error"] == pytest.approx(2 / 3, abs=0.1)


def test_alarms_cannot_join_a_run_in_which_dp_covers_everything():
    with pytest.raises(InputError, match="drift's alarms have none"):
        compose_config(["recipe=private", "methods=[drift]"])
