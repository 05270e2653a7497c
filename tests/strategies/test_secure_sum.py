import numpy as np
import pytest
import torch
from scipy.stats import chisquare, wasserstein_distance

from client_app.respond import respond
from fedwild import wire
from fedwild.data.sites import simulate
from fedwild.errors import FedWildError, InputError
from fedwild.payload import pack_json, unpack_json
from fedwild.privacy.egress import verify
from fedwild.privacy.projections import directions
from fedwild.privacy.public_features import pixel_features
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.batch import to_images
from server_app.checkpoint import Checkpoint

FOUR_SITES = ("data.holdout=null", "sites.levels=[1,3,5,2]", "group_dro.step_size=5")
GONE = {"refusal": pack_json({"reason": "Gone."})}


def drop(site, step, round_number):
    where = (site, step, round_number)
    return lambda request, reply: (
        GONE if (request["site"], request["step"], request["round"]) == where else None
    )


def ask_again(body, **changes):
    payload = wire.decode(body)
    payload["request"] = pack_json(unpack_json(payload["request"]) | changes)
    return wire.decode(respond(wire.encode(payload), {"partition-id": 0}))


@pytest.fixture(scope="module")
def with_dropout(train):
    return train("recipe=secure", *FOUR_SITES, tamper=drop("paper-0", "train", 2))


@pytest.mark.parametrize("rule", ["coverage", "recovery"])
@pytest.mark.parametrize("tamper", [None, drop("paper-0", "train", 2)], ids=["all", "dropout"])
def test_secure_and_plain_aggregation_agree_with_pruning_and_dro(train, rule, tamper):
    settings = (*FOUR_SITES, f"dapperfl.aggregation={rule}", "without=[foogd]", "train.lr=0.01")
    runs = [train(*settings, *extra, tamper=tamper) for extra in ((), ("methods=[secure_sum]",))]
    plain, secure = (Checkpoint.load(run.folder.checkpoint_file).weights for run in runs)
    torch.testing.assert_close(secure, plain, atol=1e-6, rtol=0)
    shares = [run.folder.metrics()[1]["weights"] for run in runs]
    assert shares[1] == pytest.approx(shares[0])
    assert len(set(shares[1].values())) == (3 if tamper else 4)


def test_securely_summed_statistics_give_the_same_guard(train):
    plain, secure = (
        TrainedModel.load(train(f"recipe={name}", "rounds=1").folder)
        for name in ("default", "secure")
    )
    torch.testing.assert_close(secure.weights, plain.weights, atol=1e-6, rtol=1e-5)
    for name in ("gaussians", "thresholds"):
        torch.testing.assert_close(secure.guard[name], plain.guard[name], atol=1e-4, rtol=0.01)


def test_an_upload_is_uniform_and_hides_the_sites_channels_and_size(with_dropout):
    uploads = [reply for _, _, reply in with_dropout.messages("train") if "weights" in reply]
    assert len({reply["weights"]["changes"].shape for reply in uploads}) == 1
    assert not any("kept" in reply for reply in uploads)
    octets = uploads[2]["weights"]["changes"].numpy().view(np.uint8)
    assert chisquare(np.bincount(octets, minlength=256)).pvalue > 1e-6


def test_every_summed_channel_is_logged_as_masked(with_dropout):
    records = verify(with_dropout.folder.path / "sites" / "rust-0").records
    masked = {record["channel"] for record in records if record["protection"] == "masked"}
    bare = {record["channel"] for record in records if record["protection"] == "none"}
    assert masked == set(with_dropout.summary["privacy"]["masked"]) > {"weights", "histograms"}
    assert not masked & bare


def test_a_server_with_the_dropped_sites_upload_cannot_open_the_first_attempt(with_dropout):
    second_round = [(r, body) for r, body, _ in with_dropout.traffic if r["round"] == 2]
    abandoned = next(r["delivery"] for r, _ in second_round if r["step"] == "train")
    reveal = next(body for r, body in second_round if r["step"] == "secure_sum.reveal")
    assert len(abandoned["members"]) == 4
    assert (
        "already opened" in unpack_json(ask_again(reveal, delivery=abandoned)["refusal"])["reason"]
    )


def test_a_site_never_answers_unmasked_whatever_the_server_asks(with_dropout):
    body = next(body for request, body, _ in with_dropout.traffic if request["step"] == "train")
    assert "unmasked" in unpack_json(ask_again(body, delivery={})["refusal"])["reason"]


def test_a_dropout_while_opening_loses_that_round_and_says_so(train):
    run = train(
        "recipe=fedavg", "methods=[secure_sum]", tamper=drop("rust-0", "secure_sum.reveal", 1)
    )
    assert [len(line["contributed"]) for line in run.folder.metrics()] == [0, 3]
    assert run.summary["rounds"] == 1
    assert any("Round 1 is lost" in text and "rust-0" in text for text in run.summary["warnings"])


def test_fewer_than_three_sites_never_make_a_sum(train):
    secure = ("recipe=fedavg", "methods=[secure_sum]")
    with pytest.raises(FedWildError, match="needs 3"):
        train(*secure, tamper=drop("rust-0", "train", 1))
    with pytest.raises(InputError, match=r"Raise round\.sites"):
        train(*secure, "round.selection=random", "round.sites=2")


def test_the_summary_gives_each_measure_of_shift_with_its_privacy_class(with_dropout):
    shift = with_dropout.summary["shift"]
    assert {name: each["privacy"] for name, each in shift.items()} == {
        "found_domains": "dp",
        "too_small_to_compare": "dp",
        "mmd": "dp",
        "non_iid_index": "dp",
        "sliced_wasserstein": "secure_sum",
    }


def test_a_sites_distance_is_scipys_between_its_images_and_all_the_others(with_dropout):
    config, points = with_dropout.folder.config(), {}
    for site in simulate(config.data, config.seed).sites:
        examples = site.examples("train", site.classes)
        images = to_images(examples.pixels(np.arange(len(examples))), torch.device("cpu"))
        points[site.name] = pixel_features(images).double() @ directions(8)
    own, others = points.pop("dusk-0"), torch.cat(list(points.values()))
    expected = np.mean([wasserstein_distance(a, b) for a, b in zip(own.T, others.T, strict=True)])
    reported = with_dropout.summary["shift"]["sliced_wasserstein"]["value"]["dusk-0"]
    assert reported == pytest.approx(expected, abs=0.01)
