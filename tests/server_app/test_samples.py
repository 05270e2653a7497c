"""Pictures of test images reach the report, and leave no site that has not opted in."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from client_app.handlers import respond
from client_app.policy import Policy
from fedwild.errors import InputError
from fedwild.messages import wire
from fedwild.messages.wire import BadPayload, screen_reply
from fedwild.planning.compose import compose_config
from fedwild.privacy import egress
from fedwild.runs.folder import RunFolder
from fedwild.tasks.samples import Sheet, images_in
from server_app import samples as choosing
from server_app.reporting import Reporter
from server_app.run import execute
from server_app.samples_file import load_samples
from strategies.sites.link import Node

QUICK = ["recipe=fedavg", "without=[mahalanobis,calibration]", "rounds=1", "train.max_steps=1"]


class Deployment:
    """A Link to real sites, each with its own policy file."""

    grid, is_simulated = None, False

    def __init__(self, folder, data, policies):
        self.folder, self.sites, self.replies = folder, list(policies), []
        for site, own in policies.items():
            policy = {"name": site, "state": site, "data": {"default": str(data / site)}}
            (folder / f"{site}.yaml").write_text(json.dumps(policy | own))

    def nodes(self):
        return {node: Node(site, "1") for node, site in enumerate(self.sites)}

    def window(self, size):
        return 1000

    def send(self, node, step, body, lifetime, work):
        site = self.sites[node]
        self.replies.append((site, respond(body, {"policy": str(self.folder / f"{site}.yaml")})))
        return str(len(self.replies) - 1)

    def collect(self, ticket, until):
        return self.replies[int(ticket)][1]

    def sent_by(self, site):
        return {name for own, body in self.replies if own == site for name in wire.decode(body)}


@pytest.fixture
def deploy(tmp_path, task_overrides):
    def deploy(**policies):
        task, path, *rest = task_overrides("segmentation")
        link = Deployment(tmp_path, Path(path.removeprefix("data.path=")), policies)
        config = compose_config([task, *rest, *QUICK, f"sites.expected={len(policies)}"])
        execute(config, run := RunFolder(tmp_path / "run"), link, Reporter(print), resume=False)
        return link, run

    return deploy


def picture(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def test_a_site_with_a_default_policy_sends_nothing_per_image(deploy):
    link, run = deploy(dusk={})
    totals = {"profile", "classes", "count", "weights", "progress", "usage", "metrics", "trust"}
    assert link.sent_by("dusk") == totals | {"membership"}
    assert not run.samples_file.exists()
    assert "samples" not in run.summary()["privacy"]["not_covered_by_dp"]
    page = run.report_file.read_text()
    assert "image/jpeg" not in page
    assert "No site sent pictures" in page
    assert "No image left its site" in page


def test_only_the_site_that_opted_in_sends_pictures_and_all_records_say_so(deploy, command):
    link, run = deploy(dusk={}, rust={"send_samples": True})
    assert link.sent_by("rust") - link.sent_by("dusk") == {"samples"}
    assert list(load_samples(run.samples_file).domains) == ["rust"]
    assert "samples" in run.summary()["privacy"]["not_covered_by_dp"]
    page = run.report_file.read_text()
    assert "The policies of rust let them out" in page
    assert "No image left" not in page
    assert "holds no image" not in page
    [line] = [
        each for each in egress.verify(link.folder / "rust").records if each["channel"] == "samples"
    ]
    assert line["description"].startswith("pictures of a few test images")
    assert "PICTURES" in command("audit", link.folder / "rust")[1]
    assert "PICTURES" not in command("audit", link.folder / "dusk")[1]


@pytest.mark.parametrize(
    ("keys", "may_leave"),
    [
        ({"channels": ["samples"]}, False),
        ({"send_samples": True, "channels": ["weights"]}, False),
        ({"send_samples": True, "privacy": {"require_dp": True, "budget": 1}}, False),
        ({"send_samples": True, "channels": ["samples"]}, True),
    ],
)
def test_every_part_of_a_policy_must_allow_them(keys, may_leave):
    samples = compose_config(["task=pose"]).channels()["samples"]
    assert Policy(name="a", state="s", data={}, **keys).permits(samples) == may_leave


@pytest.mark.parametrize(
    "overrides",
    [[], ["task=face"], ["task=reid"], ["task=pointcloud"], ["task=pose", "report.samples=0"]],
)
def test_some_runs_have_no_such_channel(overrides):
    assert "samples" not in compose_config(overrides).channels()


def test_a_run_cannot_ask_for_many():
    with pytest.raises(InputError, match=r"report\.samples"):
        compose_config(["task=pose", "report.samples=500"])


def test_the_server_takes_only_pixels_of_the_shape_that_it_asked_for():
    config = compose_config(["task=pose"])
    template = {"samples": Sheet.of(config).empty()}
    file = {"pictures": torch.zeros(999, dtype=torch.uint8)}
    with pytest.raises(BadPayload, match="has shape"):
        screen_reply({"samples": template["samples"] | file}, template, config.channels())
    template["samples"]["sizes"][:2] = torch.tensor([[255, 7], [0, 9]])
    assert [each[0].size for each in images_in(template["samples"])] == [(240, 7)]


def test_a_simulation_shows_no_picture_unless_asked(train, task_overrides):
    folder = train(*task_overrides("segmentation"), *QUICK).folder
    assert not folder.samples_file.exists()
    assert "image/jpeg" not in (page := folder.report_file.read_text())
    assert "sites.send_samples=true" in page


def test_when_asked_it_shows_them_in_the_images_own_proportions(task_run):
    run = task_run("detection")
    assert "samples" in run.summary["privacy"]["not_covered_by_dp"]
    samples = load_samples(run.folder.samples_file)
    assert next(iter(samples.domains)) == "zoo"
    assert [len(images) for images in samples.domains.values()] == [4, 4, 4]
    truth, prediction = map(picture, samples.domains["zoo"][0])
    assert truth.size == (240, 200)
    assert np.abs(np.array(truth, int) - np.array(prediction)).max() > 100
    assert "Contains real images" in run.folder.report_file.read_text()


def test_many_domains_leave_the_page_small(deploy, monkeypatch):
    monkeypatch.setattr(choosing, "MOST_PICTURES", 4 * 3)
    _, run = deploy(dusk={"send_samples": True}, rust={"send_samples": True})
    scores = {name: each["metrics"]["miou"] for name, each in run.summary()["domains"].items()}
    assert list(load_samples(run.samples_file).domains) == [min(scores, key=scores.get)]
    assert "no pictures of 1 other domain" in run.report_file.read_text()


def test_the_page_is_made_again_with_them_or_without(task_run, command, tmp_path):
    folder = RunFolder(shutil.copytree(task_run("pose").folder.path, tmp_path / "run"))
    command("report", folder.path)
    shown = sum(min(4, domain["n"]) for domain in folder.summary()["domains"].values())
    assert folder.report_file.read_text().count("data:image/jpeg") == 2 * shown > 0

    folder.samples_file.write_text(folder.samples_file.read_text().replace("/9j/", '\\"><b>', 1))
    code, _, error = command("report", folder.path)
    assert (code, "samples.json is damaged" in error) == (2, True)

    assert not command("report", folder.path, "--no-samples")[0]
    page = folder.report_file.read_text()
    assert "image/jpeg" not in page
    assert "holds no image from any site" in page
