"""What each release stored, opened by this one. `store.py` adds a release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

import fedwild
from client_app.respond import respond
from fedwild import wire
from fedwild.config.compose import compose_config
from fedwild.payload import pack_json, unpack_json
from fedwild.protocol import Request
from tests.conftest import CLASSES

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    shutil.unpack_archive(folder / "stripes.zip", folder / "data")
    for file in folder.glob("*/config.yaml"):
        config = yaml.safe_load(file.read_text())
        config["data"]["path"] = str(folder / "stripes.zip")
        file.write_text(yaml.safe_dump(config))
    return folder


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def test_this_release_is_stored():
    assert fedwild.__version__ in [each.name for each in RELEASES]


def test_a_finished_run_predicts_as_it_did(stored):
    probes = [np.array(Image.open(stored / "data/zoo" / name / "0.png")) for name in CLASSES]
    now = fedwild.load(stored / "finished").predict(probes)
    for new, old in zip(now, expected(stored, "predictions"), strict=True):
        for key in ("probabilities", "ood_score"):
            assert new[key] == pytest.approx(old[key], rel=1e-3)
        for key in ("label", "prediction_set", "is_ood", "needs_review"):
            assert new[key] == old[key]


def test_a_finished_run_is_reported_and_trained_on(stored, command):
    assert command("report", stored / "finished")[0] == 0
    assert "rust-0" in (stored / "finished" / "report.html").read_text()
    quick = ("rounds=1", "without=[foogd]")
    assert command("run", "--from", stored / "finished", *quick, "--out", stored / "child")[0] == 0


def test_an_interrupted_run_resumes_to_the_finished_one(stored, command):
    assert command("run", "--resume", "--out", stored / "interrupted")[0] == 0
    resumed, unbroken = (
        load_file(stored / name / "model.safetensors") for name in ("interrupted", "finished")
    )
    torch.testing.assert_close(resumed, unbroken, atol=1e-2, rtol=1e-2)


def test_a_sites_log_and_ledger_say_what_they_did(stored, command):
    code, output, _ = command("audit", stored / "site/state", "--json")
    then = expected(stored, "audit")
    assert (code, then["intact"], then["epsilon_spent"] > 0.9) == (0, True, True)
    for key in ("intact", "releases", "bytes", "not_covered_by_dp"):
        assert json.loads(output)[key] == then[key]
    assert json.loads(output)["epsilon_spent"] == pytest.approx(then["epsilon_spent"], rel=0.01)


def test_a_site_goes_on_from_its_log_and_what_it_has_spent(stored, command):
    shutil.copytree(stored / "data/rust", stored / "site/data")

    def enrol(epsilon):
        config = compose_config(["data.image_size=12", f"dp_descriptors.epsilon={epsilon}"])
        run = f"{round(100 * epsilon):032x}"
        request = Request(run=run, round=0, step="enrol", config=config.to_document())
        body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
        return wire.decode(respond(body, {"policy": str(stored / "site/policy.yaml")}))

    # The policy's budget is 5, which a new ledger would have left for this.
    assert "budget is too small" in unpack_json(enrol(4.95)["refusal"])["reason"]
    assert "count" in enrol(1)
    audit = json.loads(command("audit", stored / "site/state", "--json")[1])
    assert (audit["intact"], audit["releases"] > expected(stored, "audit")["releases"]) == (
        True,
    ) * 2
