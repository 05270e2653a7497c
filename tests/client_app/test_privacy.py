"""What leaves a site, against what its own records say."""

import hashlib
import json
import math

import numpy as np
import pytest
import torch
from opacus.accountants import RDPAccountant

from client_app.handlers import respond
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import FedWildError, InputError
from fedwild.messages import wire
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.privacy.accounting import Mechanism, calibrate_noise
from fedwild.privacy.egress import verify
from fedwild.privacy.ledger import Ledger, account_files
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from server_app.summary import site_table

DESCRIBE = ("recipe=fedavg", "methods=[dp_descriptors]", "rounds=1")
SIMULATED_NODE = {"partition-id": 0}


def state_of(run, site):
    return run.folder.path / "sites" / site


def training_images(run):
    return {
        site.name: site.count("train")
        for site in simulate(run.folder.config().data, 0, LABELLED_IMAGES).sites
    }


def ask_again(body, **changes):
    payload = wire.decode(body)
    payload["request"] = pack_json(unpack_json(payload["request"]) | changes)
    return respond(wire.encode(payload), SIMULATED_NODE)


def first_request(run, step):
    return next((body, reply) for request, body, reply in run.traffic if request["step"] == step)


@pytest.mark.parametrize("recipe", ["default", "foogd", "edge", "secure", "private"])
def test_every_byte_that_leaves_is_in_the_sites_log(train, recipe):
    run = train(f"recipe={recipe}")
    for site in ("dusk-0", "rust-0", "zoo"):
        sent = b"".join(reply for request, _, reply in run.traffic if request["site"] == site)
        log, position = verify(state_of(run, site)), 0
        assert log.intact
        for record in log.records:
            frame = sent[position : position + record["bytes"]]
            assert hashlib.sha256(frame).hexdigest() == record["sha256"]
            assert list(wire.decode(frame)) == [record["channel"]]
            position += record["bytes"]
        assert position == len(sent) > 0


def test_the_audit_and_the_summary_agree_on_what_dp_does_not_cover(default_run, command):
    code, out, _ = command("audit", state_of(default_run, "rust-0"), "--json")
    audit, site = json.loads(out), default_run.summary["sites"]["rust-0"]
    assert (code, audit["intact"], audit["simulated"]) == (0, True, True)
    assert (audit["epsilon_spent"], audit["bytes"]) == (
        pytest.approx(site["epsilon"]),
        site["bytes_up"],
    )
    assert sorted(audit["not_covered_by_dp"]) == sorted(
        default_run.summary["privacy"]["not_covered_by_dp"]
    )
    assert {"weights", "loss"} <= set(audit["not_covered_by_dp"])


def test_the_private_recipe_lets_nothing_leave_without_dp(train, command):
    run = train("recipe=private", "dp_sgd.epsilon=3")
    assert run.summary["privacy"]["not_covered_by_dp"] == []
    for site in ("dusk-0", "rust-0", "zoo"):
        assert (
            json.loads(command("audit", state_of(run, site), "--json")[1])["not_covered_by_dp"]
            == []
        )
    assert all(2.97 < site["epsilon"] <= 3 for site in run.summary["sites"].values())
    assert any("Accuracy (noised)" in event.text for event in run.events)
    public = {"profile", "budget"}
    sent = {name for _, _, reply in run.traffic for name in wire.decode(reply)} - public
    assert sent == {"count", "descriptor", "loss", "weights", "kept", "metrics", "class_scores"}
    exact = training_images(run)
    for request, _, reply in run.messages("enrol"):
        assert float(reply["count"]["images"]) != exact[request["site"]]


def test_a_descriptors_measured_noise_costs_what_was_asked(train):
    run = train(*DESCRIBE)
    body, _ = first_request(run, "dp_descriptors.describe")
    replies = [wire.decode(ask_again(body, round=n))["descriptor"] for n in range(2, 62)]
    values = torch.stack([torch.cat(list(each.values())) for each in replies])
    multiplier = float(values.var(dim=0).mean().sqrt()) / math.sqrt(4)

    accountant = RDPAccountant()
    accountant.step(noise_multiplier=multiplier, sample_rate=1)
    assert accountant.get_epsilon(1e-5) == pytest.approx(1, rel=0.05)
    assert values.std(dim=0).min() > multiplier  # No coordinate goes without.


def test_a_statistics_measured_noise_matches_its_calibration(train):
    run = train("recipe=private", "dp_statistics.epsilon=4", "rounds=1")
    body, _ = first_request(run, "enrol")
    counts = [float(wire.decode(ask_again(body, round=n))["count"]["images"]) for n in range(1, 81)]
    assert np.mean(counts) == pytest.approx(training_images(run)["dusk-0"], abs=0.7)
    assert np.std(counts) == pytest.approx(calibrate_noise(4, 1e-5, steps=3), rel=0.2)


@pytest.mark.parametrize(
    ("limits", "changed"),
    [(["data.max_per_site=20"], 2), (["data.max_per_site=20", "data.labels_per_class=5"], 3)],
)
def test_the_images_that_one_pushes_out_get_noise_too(train, limits, changed):
    run = train("recipe=private", "dp_statistics.epsilon=4", "rounds=1", *limits)
    body, _ = first_request(run, "enrol")
    [file] = account_files(state_of(run, "dusk-0"))
    account, config = file.read(), run.folder.config()
    assert 7.9 < account.epsilon <= 8
    # A full batch is a plain Gaussian release, whose noise must grow with its sensitivity.
    unlimited = config.model_copy(update={"data": DataOptions()})
    sgd, descriptors = (config.methods[name] for name in ("dp_sgd", "dp_descriptors"))
    for mechanism in (lambda each: sgd.round_mechanism(each, 10), descriptors.mechanism):
        ratio = mechanism(config).noise_multiplier / mechanism(unlimited).noise_multiplier
        assert ratio == pytest.approx(changed, rel=0.005)
    counts = [float(wire.decode(ask_again(body, round=n))["count"]["images"]) for n in range(1, 81)]
    assert np.std(counts) == pytest.approx(changed * calibrate_noise(4, 1e-5, steps=3), rel=0.35)


def test_a_private_model_is_refused_a_dealing_that_follows_from_counts(train):
    with pytest.raises(InputError, match=r"data\.share_per_site.*Use data\.max_per_site"):
        train("recipe=private", "data.share_per_site=0.5")


def test_epsilon_is_shown_at_the_delta_of_each_sites_ledger(train, tmp_path):
    earlier = Ledger(tmp_path / "dusk-0", "default", budget=None, delta=1e-8, simulated=True)
    earlier.release("key", "describe", [Mechanism(20.0)], bytes, run="earlier")
    run = train(*DESCRIBE, f"sites.state={tmp_path}")
    sites = run.summary["sites"]
    assert (sites["dusk-0"]["delta"], sites["rust-0"]["delta"]) == (1e-8, 1e-5)
    assert sites["dusk-0"]["epsilon"] == earlier.spent() > 1.2
    assert [row[-1] for row in site_table(run.summary).rows] == ["1e-08", "1e-05", "1e-05"]
    assert "1e-08" in run.folder.report_file.read_text()
    for site in ("paper-0", "rust-0"):
        strict = Ledger(tmp_path / site, "default", budget=None, delta=1e-7, simulated=True)
        strict.release("key", "describe", [Mechanism(20.0)], bytes, run="earlier")
    assert train(*DESCRIBE, f"sites.state={tmp_path}").summary["privacy"]["delta"] == 1e-7


def test_a_retry_gets_the_same_noise_for_free(train):
    run = train(*DESCRIBE)
    body, reply = first_request(run, "dp_descriptors.describe")
    assert ask_again(body) == reply
    assert Ledger(state_of(run, "dusk-0"), "default", budget=None, delta=1e-5).spent() <= 1


def test_the_budget_carries_over_runs_until_the_sites_refuse(train, tmp_path):
    shared = (*DESCRIBE, f"sites.state={tmp_path}", "privacy.budget=1.6")
    spent = [train(*shared).summary["sites"]["dusk-0"]["epsilon"] for _ in range(2)]
    assert spent == pytest.approx([1.0, 1.46], abs=0.01)
    with pytest.raises(FedWildError, match=r"dusk-0, paper-0, rust-0: .*budget is too small"):
        train(*shared)
    assert Ledger(tmp_path / "dusk-0", "default", budget=None, delta=1e-5).spent() == spent[1]


def test_a_run_that_would_outlast_the_budget_is_refused_before_anything_is_spent(train, tmp_path):
    state, out = f"sites.state={tmp_path / 'state'}", tmp_path / "run"
    with pytest.raises(InputError, match=r"more than privacy\.budget=5.*dp_sgd\.epsilon"):
        train("recipe=private", state, "privacy.budget=5")
    spent = train(*DESCRIBE, state).summary["sites"]["dusk-0"]["epsilon"]
    with pytest.raises(FedWildError, match="budget is too small"):
        train("recipe=private", state, "privacy.budget=8", out=out)
    assert (
        Ledger(tmp_path / "state" / "dusk-0", "default", budget=None, delta=1e-5).spent() == spent
    )
    assert train(*DESCRIBE, state, "privacy.budget=8", out=out).summary["status"] == "completed"


def test_a_damaged_ledger_stops_that_site_alone(train, tmp_path):
    train(*DESCRIBE, f"sites.state={tmp_path}")
    next((tmp_path / "rust-0" / "ledger").glob("*.json")).write_text("")
    run = train(*DESCRIBE, f"sites.state={tmp_path}")
    assert "cannot tell how much of its privacy budget" in run.summary["absent"]["rust-0"]
    assert list(run.summary["sites"]) == ["dusk-0", "paper-0"]


def test_an_epsilon_that_other_releases_use_up_is_an_input_error(train):
    with pytest.raises(InputError, match="Raise epsilon"):
        train("recipe=private", "dp_sgd.epsilon=0.2")


def test_a_held_out_site_refuses_to_train(default_run):
    body, _ = first_request(default_run, "train")
    state = unpack_json(wire.decode(body)["request"])["config"]
    state["sites"]["state"] += "-copy"
    refusal = wire.decode(ask_again(body, site="zoo", config=state))["refusal"]
    assert "no step 'train'" in unpack_json(refusal)["reason"]


def test_shift_is_reported_only_where_it_stands_out_of_the_noise(train):
    blurred, clear = (
        train(*DESCRIBE, f"dp_descriptors.epsilon={e}").summary["shift"] for e in (1, 50)
    )
    assert blurred["too_small_to_compare"]["value"] == ["dusk-0", "paper-0", "rust-0"]
    assert (blurred["mmd"]["value"], blurred["non_iid_index"]["value"]) == (None, None)
    assert clear["mmd"]["value"]["dusk-0"]["paper-0"] > 0.5
    assert clear["non_iid_index"]["value"] < 0.15
