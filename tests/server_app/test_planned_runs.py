"""Runs that plan themselves, from the sites' fingerprints to the model that is kept."""

import json
import shutil
from collections import Counter

import pytest
import torch

import fedwild
from client_app.handlers import respond_as_simulated
from fedwild.data.files import Folder
from fedwild.encoders import hub
from fedwild.errors import InputError
from fedwild.messages import wire
from fedwild.planning import rules
from fedwild.runs.folder import RunFolder
from server_app.launching import config_for
from server_app.reporting import Reporter
from server_app.run import execute
from strategies.sites.in_process import InProcessGrid
from strategies.sites.link import link_over


class PowerCut(BaseException):
    pass


@pytest.fixture(autouse=True)
def small_plans(monkeypatch, tiny_encoder):
    """The planned encoder is the tiny one, at sizes that take no time."""
    monkeypatch.setattr("fedwild.encoders.checkpoints.fetch", lambda _, name: tiny_encoder / name)
    monkeypatch.setattr(rules, "SIZES", (12, 16, 20))


def run(out, *overrides, watch=lambda request, reply: None, resume=False):
    def relay(body):
        answer = respond_as_simulated(body)
        changed = watch(wire.unpack_json(wire.decode(body)["request"]), wire.decode(answer))
        return wire.encode(changed) if changed else answer

    folder = RunFolder(out)
    config = config_for(overrides, folder.config_to_resume() if resume else None)
    execute(
        config, folder, link_over(InProcessGrid(relay)), Reporter(lambda _: None), resume=resume
    )
    return folder.results()


def test_the_run_follows_the_plan_that_the_command_prints(command, photos, tmp_path):
    settings = f"data.path={photos}", "data.holdout=zoo"
    code, printed, _ = command("plan", *settings, "--json")
    sent = {}
    summary = run(
        tmp_path,
        *settings,
        watch=lambda request, reply: sent.update({(request["site"], request["step"]): reply}),
    )
    assert (code, json.loads(printed)) == (0, summary["plan"])
    assert list(summary["sites"]) == ["dusk-0", "paper-0", "rust-0"]
    assert (
        RunFolder(tmp_path).config().data.image_size
        == summary["plan"]["data.image_size"]["value"]
        == 16
    )
    fingerprint = sent["dusk-0", "fingerprint"]["fingerprint"]
    assert (fingerprint["images"], fingerprint["side"]) == (60, 91)
    assert ("zoo", "fingerprint") not in sent
    left = {channel for reply in sent.values() for channel in reply} - {"profile", "budget"}
    # With so few images, the detector has no correction whose loss it would ask for.
    assert left | {"denoising_losses"} == summary["privacy"]["descriptions"].keys()
    assert summary["plan"]["model.encoder"]["reason"] in (tmp_path / "report.html").read_text()
    assert "Expect about" in command("plan", *settings)[1]


def dictating(first, trained):
    def watch(request, reply):
        if request["step"] == "early_stopping.score":
            is_first = not request["config"]["rounds"]
            percent = first if is_first else trained if request["arguments"]["after_round"] else 30
            full = torch.ones(3, dtype=torch.float64)
            return {"validation": {"images": 100 * full, "right": percent * full}}
        return None

    return watch


@pytest.fixture
def quick_rival(monkeypatch):
    whole = rules._small_network

    def small(asked, sites):
        draft = whole(asked, sites)
        for key, value in {"rounds": 2, "model.width": 0.19, "foogd.final_exchanges": 1}.items():
            draft.set(key, value)
        return draft

    monkeypatch.setattr(rules, "_small_network", small)


@pytest.mark.parametrize(("trained", "kept"), [(90, "small_cnn"), (71, "pretrained")])
def test_a_trained_model_replaces_the_first_only_for_a_clear_gain(
    quick_rival, stripes, tmp_path, trained, kept
):
    summary = run(tmp_path, f"data.path={stripes}", watch=dictating(70, trained))
    assert summary["contest"]["trained"] == pytest.approx(trained / 100)
    assert RunFolder(tmp_path).config().model.name == kept
    assert (tmp_path / "encoder.safetensors").exists() == (kept == "pretrained")
    assert {"weights", "feature_sums"} <= set(summary["privacy"]["not_covered_by_dp"])
    assert [site["epsilon"] for site in summary["sites"].values()] == pytest.approx(
        [1] * 4, abs=0.01
    )
    assert fedwild.load(tmp_path).predict([stripes / "zoo/down/0.png"])[0]["label"]
    assert "clear gain" in (tmp_path / "report.html").read_text()


def test_the_first_model_can_be_used_while_the_run_goes_on(quick_rival, stripes, tmp_path):
    def cut(request, reply):
        if request["round"] == 2:
            raise PowerCut

    whole, out = tmp_path / "whole", tmp_path / "cut"
    with pytest.raises(PowerCut):
        run(out, f"data.path={stripes}", watch=cut)
    assert fedwild.load(out).predict([stripes / "zoo/down/0.png"])[0]["prediction_set"] is not None
    steps = []
    resumed = run(out, resume=True, watch=lambda request, reply: steps.append(request["step"]))
    assert "fingerprint" not in steps
    assert resumed["contest"] == run(whole, f"data.path={stripes}")["contest"]
    assert (out / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


@pytest.mark.parametrize("privacy", [[], ["recipe=secure", "data.sites_per_domain=1"]])
def test_thorough_effort_tunes_the_encoder_from_the_solved_head(photos, tmp_path, privacy):
    settings = f"data.path={photos}", "effort=thorough", "early_stopping.patience=1", *privacy
    summary = run(tmp_path, *settings)
    assert "lora" in summary["plan"]["methods"]["value"]
    assert summary["rounds"] >= 1
    assert bool(summary["new_site"]) != bool(privacy)


def test_a_missing_encoder_stops_the_run_with_the_remedy(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("fedwild.encoders.checkpoints.fetch", hub.fetch)
    monkeypatch.setenv(hub.CARRIED, str(tmp_path))
    with pytest.raises(InputError, match="fedwild download --to DIR"):
        run(tmp_path / "run", f"data.path={photos}")
    assert run(tmp_path / "run", f"data.path={photos}", "recipe=fedavg", "rounds=1")["rounds"] == 1


def test_a_photograph_is_decoded_once_though_its_size_is_planned(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    opened, open_file = Counter(), Folder.open
    monkeypatch.setattr(Folder, "open", lambda *c: opened.update([c[1]]) or open_file(*c))
    run(tmp_path / "run", f"data.path={photos}", "task=classification")
    assert len(opened) == 4 * 60
    assert list(opened.values()).count(1) >= len(opened) - 1  # One shows how large they are.


@pytest.mark.parametrize(("domains", "sites_in_each"), [(4, 1), (3, 2)])
def test_secure_sums_halve_the_domains_only_if_they_are_too_few(
    photos, tmp_path, domains, sites_in_each
):
    data = shutil.copytree(photos, tmp_path / "data", ignore=lambda *_: ["dusk"] * (domains == 3))
    config = config_for([f"data.path={data}", "data.holdout=zoo", "recipe=secure"])
    assert config.data.sites_per_domain == sites_in_each
