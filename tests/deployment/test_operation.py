"""A provisioned deployment's own commands, on loopback: who gets in, and the queue of runs."""

import json
import shutil
import signal
import subprocess

import pytest
from loopback import Loopback, provision_trial

from fedwild_cli.provisioning.changes import Request, apply

pytestmark = [pytest.mark.flower, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

SITES = ["good", "wary", "stranger", "misled", "leaver"]
PLAIN = ["recipe=fedavg", "without=[mahalanobis,calibration]"]
TINY = [*PLAIN, "rounds=1", "data.image_size=12", "model.width=0.25", "round.deadline=300"]
WAITS_FOR_EVER = [*TINY, "sites.expected=99", "round.patience=9999"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("operation")
    provision_trial(SITES, folder / "ours")
    provision_trial(["stranger"], folder / "theirs")
    shutil.copy(folder / "theirs/sites/stranger/node.key", folder / "ours/sites/stranger")
    shutil.copy(folder / "theirs/server/ca.crt", folder / "ours/sites/misled")
    with Loopback(folder / "ours" / "compose.yaml", folder / "logs", images) as project:
        project.start_server()
        yield project


def fedwild(project, *arguments):
    return project.run("superlink", "fedwild", *arguments)


def submit(project, *arguments):
    queued = fedwild(project, "run", *arguments, "--superlink", "deployment", "--detach")
    assert queued.returncode == 0, queued.stderr
    return queued.stdout.strip()


def statuses(project):
    runs = json.loads(fedwild(project, "runs", "--json").stdout)["runs"]
    return {run["id"]: run["status"] for run in runs}


def ends_without_joining(project, site):
    project.start(f"site-{site}")
    project.wait_for(lambda: project.processes[f"site-{site}"].poll() is not None)
    assert project.processes[f"site-{site}"].returncode == 1
    assert "SuperNode ID" not in project.log(f"site-{site}")
    return project.log(f"site-{site}")


def test_a_node_with_an_unregistered_key_is_refused(project):
    assert "does not know this site's key" in ends_without_joining(project, "stranger")


def test_a_node_with_the_wrong_ca_does_not_connect(project):
    assert "The server's certificate is refused" in ends_without_joining(project, "misled")


def test_revoking_a_connected_site_takes_effect_without_a_restart(project):
    project.start("site-leaver")
    project.wait_for(lambda: "SuperNode ID" in project.log("site-leaver"))
    apply(Request(revoke=["leaver"]), project.path("superlink").parent)
    project.wait_for(lambda: project.processes["site-leaver"].poll() is not None)
    project.start("site-leaver")
    project.wait_for(lambda: project.processes["site-leaver"].poll() is not None)
    assert project.log("site-leaver").count("SuperNode ID") == 1


@pytest.mark.drill
def test_runs_go_in_order_can_be_stopped_and_reach_only_sites_that_accept_the_app(project, stripes):
    app = fedwild(project, "--version").stdout.split()[-1]
    for site, apps in [("good", "installed"), ("wary", f"[{'f' * 64}]")]:
        kit = project.path(f"site-{site}")
        shutil.copytree(stripes / "paper", kit / "data", dirs_exist_ok=True)
        policy = (kit / "policy.yaml").read_text()
        (kit / "policy.yaml").write_text(policy.replace("apps: installed", f"apps: {apps}"))
        project.start(f"site-{site}")

    first = follow_then_interrupt(project, *WAITS_FOR_EVER, "--out", "runs/first")
    second = submit(project, *WAITS_FOR_EVER, "--out", "runs/second")
    third = submit(project, *TINY, "--out", "runs/third")
    assert list(statuses(project).items()) == [
        (first, "running"),
        (second, "queued"),
        (third, "queued"),
    ]

    project.wait_for(lambda: "Refused an app" in project.log("site-wary"))
    assert [fedwild(project, "stop", run).returncode for run in (second, first, first)] == [0, 0, 2]
    runs = project.path("superlink", "/kit/runs")
    project.wait_for(lambda: "[fedwild done]" in project.log("superlink"))
    project.wait_for(lambda: statuses(project)[third] == "completed")
    assert list(statuses(project).values()) == ["stopped", "stopped", "completed"]
    assert not (runs / "second").exists()
    assert json.loads((runs / "first" / "summary.json").read_text())["status"] == "interrupted"

    line = json.loads((runs / "third" / "metrics.jsonl").read_text())
    assert line["contributed"] == ["good"]
    assert f"(app {app})" in line["absent"]["wary"]
    assert not any(project.path("site-wary", "/kit/state").iterdir())


def follow_then_interrupt(project, *arguments):
    """Press Ctrl-C on a followed run once it has begun, and return its ID."""
    command = ["fedwild", "run", *arguments, "--superlink", "deployment"]
    with project.launch("superlink", command, stderr=subprocess.PIPE, text=True) as follower:
        run = follower.stderr.readline().split()[1]
        assert any("Waiting for sites" in line for line in follower.stderr)
        follower.send_signal(signal.SIGINT)
        assert f"fedwild stop {run}" in follower.stderr.read()
    assert follower.returncode != 0
    return run
