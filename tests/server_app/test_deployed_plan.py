"""The planned default at deployed sites: its exchanges, its faults, and what each side sees."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from safetensors.torch import load_file

import fedwild
from client_app.activity import Activity
from fedwild.errors import InputError
from fedwild.messages import batching
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild_cli.inspection.consortium import describe_sites
from server_app import run as server_run
from server_app.reporting import Reporter
from server_app.survey import survey_sites
from strategies.sites import federation
from strategies.sites.ahead import AskedAhead
from tests.conftest import PowerCut
from tests.server_app.test_deployed_rounds import OFFLINE, SILENCE, SITES, Sites

QUIET = Reporter(lambda event: None)


class Hospitals(Sites):
    def __init__(self, folder, photos):
        super().__init__(folder, photos)
        self.folder, self.run = folder, RunFolder(folder / "run")
        self.settings = ["sites.expected=3", "round.patience=0.2"]

    def train(self, resume=False):
        reporter = Reporter(lambda event: None)
        server_run.execute(compose_config(self.settings), self.run, self, reporter, resume=resume)
        return self.run.results()

    def model(self):
        return load_file(self.run.model_file) | load_file(self.run.guard_file)

    def once(self, site, step, outcome):
        left = [outcome]
        self.fault = lambda *asked: left.pop()() if left and asked[:2] == (site, step) else None

    def sent(self, site):
        log = (self.folder / site / "egress.jsonl").read_text().splitlines()
        return Counter(json.loads(line)["channel"] for line in log)


@pytest.fixture(scope="module")
def deploy(tmp_path_factory, photos, tiny_encoder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(federation, "POLL_SECONDS", 0.01)
        patch.setattr("fedwild.encoders.checkpoints.fetch", lambda _, name: tiny_encoder / name)
        patch.setattr("fedwild.planning.rules.SIZES", (12, 16, 20))
        # Timing five networks is the slowest part of a hello.
        patch.setattr("client_app.resources._images_per_second", lambda *_: 1000)
        yield lambda data=photos: Hospitals(tmp_path_factory.mktemp("sites"), data)


@pytest.fixture(scope="module")
def untroubled(deploy):
    (sites := deploy()).train()
    return sites


def test_a_solved_head_takes_at_most_eight_exchanges_with_each_site(untroubled):
    summary = untroubled.run.results()
    assert summary["rounds"] == 0
    messages = Counter(site for site, *_ in untroubled.asked)
    assert max(messages.values()) <= 8
    assert {name: site["exchanges"] for name, site in summary["sites"].items()} == messages
    assert {site["device"]["type"] for site in summary["sites"].values()} == {"cpu"}


def test_asking_ahead_changes_neither_the_model_nor_what_leaves(
    deploy, untroubled, monkeypatch, same_weights
):
    monkeypatch.setattr(AskedAhead, "to_go_with", lambda *_: {})
    (slow := deploy()).train()
    assert len(slow.asked) > len(untroubled.asked)
    assert same_weights(slow.model(), untroubled.model())
    assert slow.sent("dusk") == untroubled.sent("dusk")
    assert set(untroubled.sent("dusk").values()) == {1}


@pytest.mark.parametrize(
    ("step", "fault"), [("encoder", OFFLINE), ("closed_form.score", SILENCE), ("evaluate", OFFLINE)]
)
def test_a_site_that_is_lost_and_comes_back_loses_nothing(
    deploy, untroubled, step, fault, same_weights
):
    (sites := deploy()).once("dusk", step, lambda: fault)
    summary = sites.train()
    assert same_weights(sites.model(), untroubled.model())
    assert summary["all_seen"] == untroubled.run.results()["all_seen"]
    assert any(each.startswith(f"dusk was lost in '{step}'") for each in summary["warnings"])


def test_a_site_that_stays_away_is_waited_for_once(deploy, untroubled):
    (sites := deploy()).once("dusk", "encoder", lambda: sites.disconnect("dusk") or OFFLINE)
    summary = sites.train()
    assert summary["absent"] == {"dusk": "it went offline"}
    assert sum("Waiting" in each for each in summary["warnings"]) == 1
    assert summary["head_images"] < untroubled.run.results()["head_images"]


def test_a_newcomer_does_not_enter_a_head_that_is_half_solved(deploy, untroubled, same_weights):
    (sites := deploy()).once("dusk", "closed_form.score", lambda: sites.connect("zoo") or OFFLINE)
    assert sites.train()["absent"] == {"zoo": "it came after the others had begun"}
    assert same_weights(sites.model(), untroubled.model())


@pytest.mark.parametrize(
    "reply",
    [b"junk", batching.pack([b""]), batching.MARK + (20).to_bytes(8) + b"[[9],[[0,0,0,0,0]]] "],
)
def test_a_batch_that_cannot_be_read_costs_only_its_site(deploy, reply):
    sites = deploy()
    sites.fault = lambda site, step, _: reply if (site, step) == ("rust", "foogd.sum") else None
    [warning] = [each for each in sites.train()["warnings"] if "rust" in each]
    assert warning.endswith("rejected: its batch of messages cannot be read")


def test_a_server_that_dies_as_it_shows_the_plan_resumes_on_it(
    deploy, untroubled, monkeypatch, same_weights
):
    def die(*_):
        raise PowerCut

    sites = deploy()
    monkeypatch.setattr(server_run, "plan_lines", die)
    with pytest.raises(PowerCut):
        sites.train()
    sites.train(resume=True)
    assert sites.sent("dusk")["fingerprint"] == 1
    assert same_weights(sites.model(), untroubled.model())


def test_each_site_keeps_the_model_and_its_own_results(untroubled, photos):
    summary = untroubled.run.results()
    own = untroubled.folder / "dusk" / "results" / summary["run"]
    results, told = json.loads((own / "results.json").read_text()), summary["sites"]["dusk"]
    assert (results["n"], results["metrics"]["accuracy"]) == (
        told["n"],
        told["metrics"]["accuracy"],
    )
    images = sorted((photos / "zoo").rglob("*.png"))[::7]
    assert fedwild.load(own).predict(images) == fedwild.load(untroubled.run.path).predict(images)


def test_the_card_of_the_model_that_a_site_keeps_has_its_figures(untroubled, command, tmp_path):
    [own] = (untroubled.folder / "dusk" / "results").iterdir()
    assert command("export", own, "--out", tmp_path)[0] == 0
    card, results = (
        (tmp_path / "MODEL_CARD.md").read_text(),
        json.loads((own / "results.json").read_text()),
    )
    assert "It is the shared model" in card
    assert f"\n| down | {results['by_class']['down']['n']} | " in card


def test_the_status_says_who_works_who_is_late_and_who_refuses(deploy, monkeypatch):
    seen, runs, sites = {}, [], deploy()
    begin = server_run.Run.__init__
    monkeypatch.setattr(server_run.Run, "__init__", lambda s, *a: runs.append(s) or begin(s, *a))
    sites.connect("zoo", methods=["fedavgm"])

    def fault(site, step, number):
        seen[site, step] = runs[0].status.now()
        if (site, step) == ("dusk", "closed_form.score"):
            sites.disconnect("dusk")
            return SILENCE
        return None

    sites.fault = fault
    sites.train()

    def states(site, step):
        return {name: each["state"] for name, each in seen[site, step]["sites"].items()}

    at_first = {"dusk": "encoding", "paper": "encoding", "rust": "connected", "zoo": "refusing"}
    assert states("paper", "encoder") == at_first
    assert states("rust", "evaluate") == {
        **at_first,
        "dusk": "late",
        "paper": "scoring",
        "rust": "scoring",
    }
    assert "does not permit" in seen["paper", "encoder"]["sites"]["zoo"]["reason"]
    assert seen["paper", "encoder"]["step"].startswith("Encoding each image")
    assert Activity(sites.folder / "zoo").read()["state"] == "refusing"
    assert Activity(sites.folder / "rust").read()["state"] == "connected"


def test_a_quick_site_is_not_shown_at_work_behind_a_slow_one(deploy):
    sites, at_work, collect = deploy(), [], Sites.collect
    sites.once("dusk", "fingerprint", lambda: SILENCE)
    link = federation.connect(
        sites, "0" * 32, compose_config(sites.settings), sites.run, federation.SiteRegistry(), print
    )
    link.gather()
    sites.collect = lambda *asked: at_work.append(set(link.at_work())) or collect(sites, *asked)
    link.each(federation.Query("fingerprint"), link.members())
    assert at_work[0] == set(SITES)
    assert at_work[-1] == {"dusk"}


def test_a_survey_counts_what_each_policy_lets_out_and_trains_nothing(
    deploy, photos, tmp_path, untroubled
):
    data = shutil.copytree(photos, tmp_path / "data")
    for file in sorted((data / "dusk" / "down").iterdir())[3:]:
        file.unlink()
    (data / "dusk" / "across" / "Jane Doe.png").write_bytes(b"no image")
    sites = deploy(data)
    sites.connect("paper", channels=list(compose_config([]).channels().keys() - {"survey"}))
    sites.connect("zoo", privacy={"require_dp": True, "budget": 8})

    found = survey_sites(compose_config(sites.settings), sites, QUIET)

    dusk, text = found["sites"]["dusk"], "\n".join(describe_sites(found))
    assert (dusk["n"], dusk["side"], dusk["problems"]["damaged"]) == (43, 91, 1)
    assert dusk["per_class"] == {"across": 20, "checks": 20, "down": None}
    assert sum(dusk["splits"].values()) == 43
    assert found["sites"]["paper"]["per_class"] is None
    assert "requires DP" in found["absent"]["zoo"]
    assert found["plan"] == untroubled.run.results()["plan"]
    assert set(sites.sent("dusk")) == {"profile", "count", "classes", "fingerprint", "survey"}
    assert "Jane" not in text
    assert "Class down" in text


def test_a_survey_finds_the_settings_that_a_run_would_stumble_on(deploy):
    sites, reporter = deploy(), Reporter(lambda event: None)
    with pytest.raises(InputError, match="no class 'acros'"):
        survey_sites(compose_config([*sites.settings, "decision.positive=acros"]), sites, QUIET)
    survey_sites(compose_config([*sites.settings, "report.by=[sex]"]), sites, reporter)
    assert sum("no figures by 'sex'" in each for each in reporter.warnings) == 3


def test_a_survey_under_secure_sums_hides_the_classes_sizes(deploy):
    sites = deploy()
    found = survey_sites(compose_config(["recipe=secure", *sites.settings]), sites, QUIET)
    assert set(found["sites"]["dusk"]["per_class"].values()) == {None}


def test_a_policy_that_names_a_missing_gpu_is_obeyed_and_not_passed_over(deploy):
    (sites := deploy()).connect("dusk", device={"use": "cuda:99"})
    sites.settings = [each for each in sites.settings if "expected" not in each]
    assert "cannot use the GPU" in sites.train()["absent"]["dusk"]


def test_a_planned_decoder_trains_at_deployed_sites_that_keep_their_cases(deploy, task_overrides):
    scenes = Path(task_overrides("segmentation")[1].removeprefix("data.path="))
    data = shutil.copytree(scenes, deploy().folder / "scenes")
    (data / "zoo").rename(data / "paper")
    for site in SITES:
        shutil.copy(data / "classes.txt", data / site)
    sites = deploy(data)
    sites.settings += ["task=segmentation", "model.encoder=facebook/dinov2-small", "rounds=2"]
    sites.settings += ["data.image_size=16", "train.epochs=1", "random_geometry.views=2"]
    summary = sites.train()
    assert not [each for each in summary["warnings"] if "went without" in each]
    assert summary["new_site"]["sites"].keys() == set(SITES)
    assert sites.sent("dusk")["left_out_weights"] == 2
    assert summary["privacy"]["descriptions"].keys() >= {"left_out_weights", "left_out_score"}
    assert (sites.folder / "dusk/worst_cases.png").exists()
