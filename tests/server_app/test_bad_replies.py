import pytest
import torch

from fedwild.data.sites import simulate
from fedwild.errors import FedWildError
from fedwild.messages.wire import pack_json, scalars
from fedwild.runs.folder import RunFolder
from fedwild.tasks.classes.reader import LABELLED_IMAGES

FIRST = "backbone.0.weight"


def with_weight(name, change):
    return lambda reply: (
        reply | {"weights": reply["weights"] | {name: change(reply["weights"][name])}}
    )


FAULTS = {
    "holds NaN": with_weight(FIRST, lambda each: each * torch.nan),
    "has shape (1,)": with_weight(FIRST, lambda each: torch.ones(1)),
    "has type torch.float64": with_weight(FIRST, lambda each: each.double()),
    "has type torch.float32": with_weight("backbone.2.num_batches_tracked", lambda n: n.float()),
    "is negative": with_weight("backbone.2.running_var", lambda each: -each),
    "dwarfs the model": with_weight(FIRST, lambda each: each * 1e4),
    "lacks": lambda reply: reply | {"weights": {}},
    "has no loss": lambda reply: {"weights": reply["weights"]},
    "loss 'share' is negative": lambda reply: reply | {"loss": scalars(share=-1, rest=1)},
    "damaged": lambda reply: b"\x80\x04not a payload",
}


def at(site, step, change):
    return lambda request, reply: (
        change(reply) if (request["site"], request["step"]) == (site, step) else None
    )


@pytest.fixture(scope="module")
def without_the_site(train):
    refusal = {"refusal": pack_json({"reason": "Closed today."})}
    return train("recipe=group_dro", tamper=at("paper-0", "train", lambda reply: refusal))


@pytest.mark.parametrize("reason", FAULTS)
def test_a_bad_reply_is_rejected_by_name_and_leaves_no_trace(
    train, without_the_site, same_weights, reason
):
    run = train("recipe=group_dro", tamper=at("paper-0", "train", FAULTS[reason]))
    line = run.folder.metrics()[0]
    assert line["invited"] == ["dusk-0", "paper-0", "rust-0"]
    assert line["contributed"] == ["dusk-0", "rust-0"]
    assert reason in line["absent"]["paper-0"]
    assert any("paper-0" in text and reason in text for text in run.summary["warnings"])
    assert run.summary["sites"]["paper-0"]["rounds_joined"] == 0
    assert same_weights(run.weights, without_the_site.weights)


@pytest.mark.parametrize("count", [0, -3, 1e15, float("nan")])
def test_a_site_with_an_impossible_count_does_not_join(train, count):
    run = train(
        "recipe=fedavg",
        tamper=at("rust-0", "enrol", lambda r: r | {"count": scalars(images=count)}),
    )
    assert list(run.summary["sites"]) == ["dusk-0", "paper-0"]
    assert "rejected" in run.summary["absent"]["rust-0"]


def test_a_bad_statistic_is_left_out_of_the_sum(train):
    def poison(reply):
        return {"histograms": {name: -each - 1 for name, each in reply["histograms"].items()}}

    run = train("recipe=fedavg", tamper=at("rust-0", "calibration.count", poison))
    held = {
        s.name: s.count("calibration")
        for s in simulate(run.folder.config().data, 0, LABELLED_IMAGES).sites
    }
    assert held.pop("rust-0") > 0
    assert run.summary["guard"]["calibration_images"] == sum(held.values())


def test_a_round_without_a_quorum_fails_the_run_and_keeps_earlier_rounds(train, tmp_path):
    def tamper(request, reply):
        if request["step"] == "train" and request["round"] == 2 and request["site"] != "dusk-0":
            return FAULTS["holds NaN"](reply)
        return None

    with pytest.raises(FedWildError, match=r"(?s)Round 2.*1 good replies of 3.*paper-0, rust-0"):
        train("recipe=fedavg", tamper=tamper, out=tmp_path)
    folder = RunFolder(tmp_path)
    assert (folder.summary()["status"], len(folder.metrics())) == ("failed", 1)
    assert not folder.model_file.exists()


def test_a_domain_that_cannot_be_scored_says_why(train):
    run = train("recipe=fedavg", tamper=at("zoo", "evaluate", lambda reply: b"?"))
    zoo = run.summary["domains"]["zoo"]
    assert (zoo["metrics"]["accuracy"], zoo["reason"]) == (None, "none of its sites answered")
