import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, wasserstein_distance

from client_app.handlers import respond
from client_app.methods.secure_sum import SecureSumClient
from fedwild.data.sites import simulate
from fedwild.errors import FedWildError, InputError
from fedwild.messages import wire
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.privacy.egress import verify
from fedwild.privacy.masks import are_balanced, balanced
from fedwild.privacy.projections import directions
from fedwild.privacy.public_features import pixel_features
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.training.task import to_images
from models.pruning import WHOLE, kept_region
from server_app.checkpoint import Checkpoint
from strategies.methods.secure_sum import SecureCollect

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
    # Three full sites open every weight, and full fusion makes both runs keep the same channels.
    settings += ("sites.levels=[1,5,1,1]", "dapperfl.alpha_start=1", "dapperfl.alpha_decay=0")
    settings += ("group_dro.step_size=1",)
    runs = [train(*settings, *extra, tamper=tamper) for extra in ((), ("methods=[secure_sum]",))]
    plain, secure = (Checkpoint.load(run.folder.checkpoint_file).weights for run in runs)
    torch.testing.assert_close(secure, plain, atol=1e-6, rtol=0)
    shares = [run.folder.metrics()[1]["weights"] for run in runs]
    assert shares[1] == pytest.approx(shares[0])
    assert len(set(shares[1].values())) == (3 if tamper else 4)


def test_securely_summed_statistics_give_the_same_guard(train):
    plain, secure = (
        TrainedModel.load(
            train(f"recipe={name}", "rounds=1", "sites.levels=[1]", "group_dro.size_share=1").folder
        )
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


def first(run, step):
    return next((r, body) for r, body, _ in run.traffic if r["step"] == step)


def reason(reply):
    return unpack_json(reply["refusal"])["reason"]


def with_terms(request, **changes):
    return request["delivery"] | {"attempt": 7} | changes


@pytest.mark.parametrize(
    ("weights", "levels"),
    [
        ([1, 0, 0, 0], [1, 1, 1, 1]),
        ([0, 0, 0, 0], [1, 1, 1, 1]),
        ([0.9, 0.04, 0.03, 0.03], [1, 1, 1, 1]),
        ([0.5, 0.49, 0.005, 0.005], [1, 1, 1, 1]),
        # Even overall, but the first site all but alone in what the last one prunes.
        ([0.4, 0.01, 0.19, 0.4], [1, 1, 1, 5]),
    ],
)
def test_a_site_refuses_shares_that_single_one_out(with_dropout, weights, levels):
    request, body = first(with_dropout, "train")
    names = request["delivery"]["members"]
    lists = {"shares": weights, "levels": levels}
    terms = with_terms(request, **{k: dict(zip(names, v, strict=True)) for k, v in lists.items()})
    assert "would expose" in reason(ask_again(body, run="0" * 32, delivery=terms))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(1e-12, 1), st.integers(1, 5)), min_size=3, max_size=9))
def test_sites_accept_whatever_shares_an_honest_server_has_balanced(sites):
    wanted, levels = (dict(enumerate(each)) for each in zip(*sites, strict=True))
    given_out = balanced(wanted, levels)
    assert are_balanced(given_out, levels)
    assert max(given_out.values()) <= 0.8


def test_only_the_shares_that_stand_out_are_lowered():
    levels = dict.fromkeys("abc", 1)
    assert balanced({"a": 0.9, "b": 0.06, "c": 0.04}, levels) == pytest.approx(
        {"a": 16 / 26, "b": 6 / 26, "c": 4 / 26}
    )
    even_enough = {"a": 0.6, "b": 0.24, "c": 0.16}
    assert balanced(even_enough, levels) == pytest.approx(even_enough)


@pytest.mark.parametrize("lie", ["shares", "config"])
def test_nothing_opens_if_one_site_was_told_something_else(train, lie):
    def lying(body, node):
        payload = wire.decode(body)
        request = unpack_json(payload["request"])
        if (request["site"], request["step"]) == ("rust-0", "train"):
            if lie == "shares":
                request["delivery"]["shares"]["rust-0"] *= 2
            else:
                request["config"]["train"]["lr"] *= 2
        return respond(wire.encode(payload | {"request": pack_json(request)}), node)

    with pytest.raises(FedWildError, match="did not cancel"):
        train("recipe=fedavg", "methods=[secure_sum]", respond=lying)


@pytest.mark.parametrize("disguise", ["label", "argument", "turn", "seed", "shares", "run"])
def test_an_opened_step_is_not_masked_again_in_any_disguise(with_dropout, disguise):
    request, body = first(with_dropout, "train")
    others = request["delivery"]["shares"] | {"zoo-0": 0.4}
    changes = {
        "label": {"delivery": with_terms(request, step="another")},
        "argument": {"arguments": {"layer": "another"}},
        "turn": {"turn": 1},
        "seed": {"config": request["config"] | {"seed": 1}},
        "shares": {"delivery": with_terms(request, shares=others)},
        "run": {"delivery": with_terms(request, shares=others), "run": "1" * 32},
    }[disguise]
    reply = ask_again(body, **{"delivery": with_terms(request)} | changes)
    assert "already opened" in reason(reply)


def test_a_studys_trials_may_weigh_the_same_updates_differently(train, tmp_path):
    shared = ("recipe=fedavg", "methods=[group_dro,secure_sum]", f"sites.state={tmp_path}")
    low, high = (train(*shared, f"group_dro.step_size={size}").folder.metrics() for size in (1, 5))
    assert low[0]["weights"] == high[0]["weights"]
    assert low[1]["weights"] != pytest.approx(high[1]["weights"])


def test_a_resumed_server_may_ask_the_same_again_with_another_deadline(with_dropout):
    request, body = first(with_dropout, "train")
    config = request["config"] | {"round": request["config"]["round"] | {"deadline": 5}}
    assert "weights" in ask_again(body, config=config, delivery=with_terms(request, attempt=8))


@pytest.mark.parametrize(
    ("step", "changes", "words"),
    [
        ("train", {"level": 4}, "another level"),
        ("foogd.fit", {"count": 0}, "more or fewer images"),
        ("foogd.fit", {"count": 1e6}, "more or fewer images"),
    ],
)
def test_a_site_checks_what_it_alone_is_told(with_dropout, step, changes, words):
    _, body = first(with_dropout, step)
    assert words in reason(ask_again(body, run="2" * 32, **changes))


def test_a_site_that_trained_nothing_does_not_count_towards_three(train):
    def idle(trainer):
        return {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedwild.training.trainer.Trainer.fit", idle)
        with pytest.raises(FedWildError, match="nothing to train on"):
            train("recipe=fedavg", "methods=[secure_sum]")


def test_sites_send_only_weights_that_three_of_them_trained(train, monkeypatch):
    trainers, conceal = {}, SecureSumClient.conceal

    def counting(part, reply):
        for name, each in part.context.inbox["weights"].items() if "weights" in reply else ():
            plan, kept = part.context.model_spec.plan(), reply.get("kept")
            region = kept_region(plan, name, each.shape, kept) if kept else WHOLE
            trainers.setdefault(name, torch.zeros(each.shape))[region] += 1
        return conceal(part, reply)

    monkeypatch.setattr(SecureSumClient, "conceal", counting)
    # This server leaves every channel in use, and so would see any change to it.
    monkeypatch.setattr(SecureCollect, "prepare", lambda self, federation, weights: weights)
    run = train("recipe=fedavg", "methods=[dapperfl,secure_sum]", *FOUR_SITES[:2], "rounds=1")
    before = run.messages("train")[0][1]["weights"]
    counts = torch.cat([trainers[name].flatten() for name in before])
    changed = torch.cat([(run.weights[name] != before[name]).flatten() for name in before])
    assert set(counts.tolist()) == {1, 2, 3, 4}
    assert not changed[counts < 3].any()
    assert changed[counts >= 3].float().mean() > 0.9


def test_the_secure_recipe_learns_with_the_default_levels(train):
    run = train("recipe=secure", "rounds=4", "model.width=0.5", "train.batch_size=8")
    seen = [each for each in run.summary["domains"].values() if each["seen"]]
    assert min(each["metrics"]["accuracy"] for each in seen) > 2 / 3
    assert any("model of level 3" in text for text in run.summary["warnings"])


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
    for site in simulate(config.data, config.seed, LABELLED_IMAGES).sites:
        examples = site.examples("train", site.classes)
        images = to_images(examples.pixels(np.arange(len(examples))), torch.device("cpu"))
        points[site.name] = pixel_features(images).double() @ directions(8)
    own, others = points.pop("dusk-0"), torch.cat(list(points.values()))
    expected = np.mean([wasserstein_distance(a, b) for a, b in zip(own.T, others.T, strict=True)])
    reported = with_dropout.summary["shift"]["sliced_wasserstein"]["value"]["dusk-0"]
    assert reported == pytest.approx(expected, abs=0.01)
