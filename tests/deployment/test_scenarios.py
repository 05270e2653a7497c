"""Split learning, personal heads and a plug-in, through a real SuperLink."""

import json
import shutil

import pytest
import yaml
from loopback import Loopback, provision_trial

import fedwild
from fedwild.installation import ROOT
from tests.conftest import CLASSES

pytestmark = [pytest.mark.flower, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

NAMES = {"east": CLASSES, "west": CLASSES[::-1]}
TINY = ("without=[mahalanobis,calibration]", "data.image_size=12", "model.width=0.3")
LEARNS = ("train.epochs=6", "train.batch_size=8", "data.split_rule=balanced")


@pytest.fixture(scope="module")
def project(tmp_path_factory, images, write_stripes):
    """The two sites disagree on what two classes are called."""
    folder = tmp_path_factory.mktemp("scenarios")
    provision_trial(NAMES, folder / "kits")
    with Loopback(folder / "kits" / "compose.yaml", folder / "logs", images) as project:
        for service in ("superlink", "site-east", "site-west"):
            shutil.copy(ROOT / "examples/components/regulariser.py", project.path(service))
        for site, names in NAMES.items():
            kit = project.path(f"site-{site}")
            for pattern, name in zip(CLASSES, names, strict=True):
                write_stripes(kit / "data" / name, pattern, "paper", 20)
            policy = yaml.safe_load((kit / "policy.yaml").read_text())
            policy |= {"plugins": ["regulariser.py"], "opt_in": ["activations", "labels"]}
            (kit / "policy.yaml").write_text(yaml.safe_dump(policy))
        project.start_server()
        for site in NAMES:
            project.start(f"site-{site}")
        yield project


def run(project, recipe, *overrides):
    command = ["fedwild", "run", f"recipe={recipe}", "sites.expected=2", *TINY, *overrides]
    ended = project.run(
        "superlink", *command, "--superlink", "deployment", "--out", f"runs/{recipe}"
    )
    assert ended.returncode == 0, ended.stderr
    summary = json.loads(
        (project.path("superlink", "/kit/runs") / recipe / "summary.json").read_text()
    )
    assert {site["rounds_joined"] for site in summary["sites"].values()} == {summary["rounds"]}
    return summary


@pytest.mark.drill
def test_split_learning(project):
    summary = run(project, "split", "rounds=1", "train.max_steps=2", "train.batch_size=8")

    log = (project.path("site-east", "/kit/state") / "egress.jsonl").read_text().splitlines()
    lines = [line for line in map(json.loads, log) if line["run"] == summary["run"]]
    for channel in ("activations", "labels"):
        assert [line["protection"] for line in lines if line["channel"] == channel] == ["none"] * 2


@pytest.mark.drill
def test_personal_heads_with_a_plugin_that_the_sites_permit(project):
    own = ("plugins=[regulariser.py]", "methods=[humility]", "fedrep.head_lr=0.1")
    summary = run(project, "fedrep", "rounds=2", *LEARNS, *own)

    assert summary["all_seen"]["metrics"]["accuracy"] > 0.9
    kit = project.path("site-west")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWILD_PLUGINS", str(kit / "regulariser.py"))
        model = fedwild.load(kit / "state" / "personal" / summary["run"])
    assert {each["label"] for each in model.predict(kit / "data" / "down")} == {"down"}
