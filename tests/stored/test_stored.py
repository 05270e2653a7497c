"""What each release stored, opened by this one. `store.py` adds a release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from cryptography import x509
from PIL import Image
from safetensors.torch import load_file

import fedwild
from client_app.handlers import respond
from client_app.policy import load_policy
from fedwild.messages import wire
from fedwild.messages.protocol import Request
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.planning.compose import compose_config
from fedwild.privacy.masks import public_key
from fedwild_cli.provisioning.registry import load_registry
from tests.conftest import CLASSES

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/expected.json"))
PLANNED = sorted(each for release in RELEASES for each in release.glob("planned/*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    shutil.unpack_archive(folder / "stripes.zip", folder / "data")
    work = Path(
        yaml.safe_load((folder / "finished/config.yaml").read_text())["data"]["path"]
    ).parent
    for file in [*folder.rglob("config.yaml"), folder / "studies/tune/summary.json"]:
        file.write_text(file.read_text().replace(str(work), str(folder)))
    return folder


def read(file):
    return json.loads(file.read_text())


def expected(folder, key):
    return read(folder / "expected.json")[key]


def assert_holds(now, then):
    """All that was there still is, give or take rounding. A release may add keys."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=5e-3, abs=2e-3) if isinstance(then, float) else then)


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


@pytest.mark.parametrize("name", ["frozen", "detection", "segmentation"])
def test_other_kinds_of_model_predict_as_they_did(stored, command, monkeypatch, tmp_path, name):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "a cache without the encoder"))
    folder = stored / "models" / name
    [now], then = (
        fedwild.load(folder / "run").predict(folder / "image.png"),
        read(folder / "expected.json"),
    )
    if "mask" in then:
        assert np.mean(now["mask"] == then.pop("mask")) > 0.995
    assert_holds(now, then | {"path": str(folder / "image.png")})
    assert command("report", folder / "run")[0] == 0


@pytest.mark.parametrize("kept", PLANNED, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_a_planned_run_predicts_as_it_did(kept, command, monkeypatch, tmp_path):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "a cache without the encoder"))
    folder = shutil.copytree(kept, tmp_path / "stored")
    [asked] = folder.glob("input.*")
    code, output, errors = command("predict", folder / "run", asked, "--format=jsonl")
    assert code == 0, errors
    assert_holds(json.loads(output), read(folder / "expected.json") | {"path": str(asked)})
    assert command("report", folder / "run")[0] == 0


def test_a_monitor_goes_on_from_its_windows_and_waiting_images(stored, command):
    folder = stored / "monitor"

    def check(name):
        arguments = (stored / "finished", folder / name, "--state", folder / "state", "--json")
        return json.loads(command("monitor", *arguments)[1])

    assert check("first.zip")["images"]["new"] == 0
    now, then = check("second.zip"), read(folder / "expected.json")
    for key in ("alarm", "images", "reference", "window", "weights_hash"):
        assert_holds(now[key], then[key])
    for new, old in zip(now["windows"], then["windows"], strict=True):
        assert_holds(new, old | {"p_value": pytest.approx(old["p_value"], rel=0.2)})


@pytest.mark.parametrize(("kind", "key"), [("holdout", "folds"), ("tune", "trials")])
def test_a_study_is_taken_up_again_without_training(stored, command, kind, key):
    out = stored / "studies" / kind
    then = read(out / "summary.json")
    arguments = (*expected(stored / "studies", kind), f"data.path={stored / 'stripes.zip'}")
    code, output, errors = command(kind, *arguments, "--out", out, "--json")
    assert (code, "of which 0 to train" in errors) == (0, True), errors
    assert_holds(json.loads(output)[key], then[key])


def test_a_stored_holdout_study_gives_the_share_that_needs_review(stored, command):
    out = stored / "studies/holdout"
    shares = [
        each["metrics"]["needs_review"] for each in read(out / "summary.json")["folds"].values()
    ]
    arguments = (*expected(stored / "studies", "holdout"), f"data.path={stored / 'stripes.zip'}")
    assert command("holdout", *arguments, "--out", out)[1].count("  Needs review  ") == 2
    assert read(out / "summary.json")["needs_review"] == pytest.approx(np.mean(shares))


def test_a_kits_policy_and_keys_still_fit_the_servers_list(stored):
    peers = load_registry(stored / "kits/server/sites.json").peers()
    policy = load_policy(stored / "kits/sites/rust/policy.yaml")
    assert (policy.name, policy.secure_sum.peers, len(peers)) == ("rust", peers, 3)
    assert public_key(bytes.fromhex(policy.secure_sum.key.read_text())).hex() == peers["rust"]


def test_a_kits_site_enrols_under_its_policy(stored):
    kit = stored / "kits/sites/rust"
    shutil.copytree(stored / "data/rust", kit / "data")
    config = compose_config(["data.image_size=12"]).to_document()
    request = Request(run="0" * 32, round=0, step="enrol", config=config)
    body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
    assert "count" in wire.decode(respond(body, {"policy": str(kit / "policy.yaml")}))


def test_doctor_and_status_read_a_kit(stored, command, monkeypatch):
    kit = stored / "kits/sites/rust"
    shutil.copytree(stored / "data/rust", kit / "data")
    monkeypatch.setattr("fedwild_cli.serving.connection.Connection.checks", lambda self: iter(()))
    # A kit names its server's build, and is told of a newer one once the operator has upgraded.
    assert command("provision", "--out", stored / "kits")[0] == 0
    checks = json.loads(command("doctor", kit, "--json")[1])["checks"]
    assert {each["name"] for each in checks if each["ok"]} >= {"policy", "version", "data"}
    assert json.loads(command("status", kit, "--json")[1])["sites"]["rust"]["state"] == "offline"


def test_a_deployment_can_still_be_changed(stored, command):
    kits = stored / "kits"
    (kits / "server/server.crt").unlink()  # As good as expired, so the stored CA signs a new one.
    kept = {file: file.read_bytes() for file in [*kits.rglob("*.key"), *kits.rglob("ca.crt")]}
    assert command("provision", "--out", kits, "--revoke", "dusk")[0] == 0
    assert list(load_policy(kits / "sites/rust/policy.yaml").secure_sum.peers) == ["paper", "rust"]
    assert {file: file.read_bytes() for file in kept} == kept
    issued, authority = (
        x509.load_pem_x509_certificate((kits / name).read_bytes())
        for name in ("server/server.crt", "sites/rust/ca.crt")
    )
    issued.verify_directly_issued_by(authority)


def test_a_run_that_kept_no_record_of_its_images_is_not_scored_on_them(stored, command):
    result = json.loads(command("evaluate", stored / "finished", stored / "data/rust", "--json")[1])
    then = read(stored / "finished/summary.json")["domains"]["rust"]
    assert (result["n"], result["confusion"]) == (then["n"], then["confusion"])
