import json

import pytest
import torch

from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from strategies.methods.mocosfl import info_nce

ALONE = ("data.pool=true", "without=[mahalanobis,calibration]", "train.max_grad_norm=null")


@pytest.mark.parametrize(
    "extra",
    [
        ["rounds=1", "train.epochs=1", "train.max_steps=1", "train.lr=1"],
        ["split.cut=3", "train.optimizer=adamw", "train.lr=0.001", "train.max_steps=3"],
        ["split.cut=2", "model=resnet10", "model.width=0.06", "train.max_steps=3"],
    ],
    ids=["the gradient itself", "adamw", "resnet"],
)
def test_with_one_site_it_is_the_unsplit_model(train, extra):
    split = train("recipe=split", *ALONE, *extra)
    whole = train("recipe=fedavg", *ALONE, *(each for each in extra if "split" not in each))

    [(_, first, _), *_] = whole.messages("train")
    for name, expected in whole.weights.items():
        torch.testing.assert_close(split.weights[name], expected, atol=2e-5, rtol=1e-4)
        assert not expected.is_floating_point() or not expected.equal(first["weights"][name])


@pytest.fixture(scope="module")
def run(train):
    return train("recipe=split", "rounds=4", "train.batch_size=8", "methods=[random_optics]")


def test_sites_learn_though_they_train_only_the_front(run):
    sent = [got["weights"] for _, got, _ in run.messages("train") if "weights" in got]
    assert {name.rpartition(".")[0] for each in sent for name in each} == {
        "backbone.0",
        "backbone.2",
    }
    assert run.summary["all_seen"]["metrics"]["accuracy"] > 0.8


def test_activations_and_labels_are_logged_as_unprotected(run, command):
    state = run.folder.sites_folder / "dusk-0"
    lines = [json.loads(line) for line in (state / "egress.jsonl").read_text().splitlines()]
    for channel in ("activations", "labels"):
        assert {line["protection"] for line in lines if line["channel"] == channel} == {"none"}
    audit = json.loads(command("audit", state, "--json")[1])
    assert {"activations", "labels"} <= set(audit["not_covered_by_dp"])


def test_the_report_does_not_say_that_images_stayed_home(run):
    page = run.folder.report_file.read_text()
    assert "No image left" not in page
    assert page.count("from which the server can rebuild it") >= 2


def test_mocosfl_sends_no_label(train):
    run = train("recipe=mocosfl", "rounds=1", "train.max_steps=2")
    assert {name for *_, sent in run.messages("train") for name in sent} == {
        "activations",
        "weights",
        "usage",
    }


@pytest.mark.parametrize(
    ("channel", "spoil", "reason"),
    [
        ("activations", lambda each: each * torch.nan, "NaN"),
        ("activations", lambda each: each[:, :1], "shape"),
        ("labels", lambda each: each + 3, "no class"),
    ],
)
def test_a_site_with_a_bad_batch_leaves_the_round(train, channel, spoil, reason):
    def tamper(request, reply):
        if (request["site"], request["round"], request["turn"]) == ("rust-0", 1, 1):
            return reply | {channel: {"values": spoil(reply[channel]["values"])}}
        return None

    first, second = train("recipe=split", "train.epochs=1", tamper=tamper).folder.metrics()
    assert reason in first["absent"]["rust-0"]
    assert (len(first["contributed"]), len(second["contributed"])) == (2, 3)


def test_info_nce_is_the_log_of_the_share_of_the_own_key():
    keys = torch.eye(3)
    expected = -torch.log(torch.e**2 / torch.tensor(torch.e**2 + 2))
    torch.testing.assert_close(info_nce(keys[:2], keys, temperature=0.5), expected)


def test_what_needs_a_whole_step_or_a_deeper_model_is_refused(train):
    with pytest.raises(InputError, match=r"without=\[fedprox\]"):
        compose_config(["recipe=split", "methods=[fedprox]"])
    with pytest.raises(InputError, match="has 4 blocks"):
        train("recipe=split", "split.cut=5")
