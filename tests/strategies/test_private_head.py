"""The private head: what one image can change, the noise that hides it, and what is learnt."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional

from client_app.handlers import respond
from client_app.methods.private_head import FULL_ERROR, error_sums, mean_sums
from client_app.policy import Policy
from fedwild.data.sites import simulate
from fedwild.errors import FedWildError, InputError
from fedwild.messages import wire
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.methods.private_head import ERROR_STEP, MEAN_STEP
from fedwild.planning.compose import compose_config
from fedwild.privacy.egress import verify
from fedwild.privacy.ledger import account_files
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from strategies.methods.private_head import MOMENTUM, STRIDE

RECIPE = ("recipe=private_head", "rounds=0")
SITES = ("dusk-0", "paper-0", "rust-0")
LAST_STEP = ("zoo", "evaluate")


class PowerCut(BaseException):
    pass


@pytest.fixture(scope="module")
def run(train):
    return train(*RECIPE)


def flat(channel):
    return torch.cat([each.flatten() for _, each in sorted(channel.items())])


def account(run, site):
    [file] = account_files(run.folder.sites_folder / site)
    return file.read()


def ask_again(run, about, **changes):
    payload = wire.decode(next(body for asked, body, _ in run.traffic if asked["step"] == about))
    payload["request"] = pack_json(unpack_json(payload["request"]) | changes)
    return wire.decode(respond(wire.encode(payload), {"partition-id": 0}))


def examples_by_site(run):
    trained = TrainedModel.load(run.folder)
    predictor, found = Predictor(trained), {}
    for site in simulate(run.folder.config().data, 0, LABELLED_IMAGES).sites:
        splits = [site.examples(name, trained.classes) for name in ("train", "calibration")]
        if read := [predictor.read_labelled(each) for each in splits if len(each)]:
            latents = torch.cat([reading.latents for reading, _ in read])
            found[site.name] = latents, torch.cat([labels for _, labels in read])
    return found


def moved_by_one(added, head_scale, seed):
    generator = torch.Generator().manual_seed(seed)
    features, labels = torch.randn(9, 4, generator=generator), torch.arange(9) % 3
    shapes = {"weight": (3, 4), "bias": (3,), "shared": (4,)}
    head = {name: head_scale * torch.randn(s, generator=generator) for name, s in shapes.items()}
    features[seed % 9], others = torch.tensor(added), torch.arange(9) != seed % 9
    return [
        float((flat(sums(features, labels)) - flat(sums(features[others], labels[others]))).norm())
        for sums in (lambda *data: mean_sums(*data, 3), lambda *data: error_sums(*data, 3, head))
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.floats(width=32), min_size=4, max_size=4),
    st.sampled_from([0, 0.1, 1, 100, 1e37, math.inf, math.nan]),
    st.integers(0, 99),
)
def test_no_image_moves_a_sum_by_more_than_one_whatever_the_head(added, head_scale, seed):
    assert all(each <= 1 + 1e-9 for each in moved_by_one(added, head_scale, seed))


def test_an_ordinary_image_uses_the_whole_bound():
    assert moved_by_one([1.0, -2.0, 0.5, 3.0], 0, 0) == pytest.approx([1, 1])


def test_a_head_cannot_address_images_by_their_position():
    head = {"weight": torch.zeros(3, 4), "bias": torch.zeros(9, 3), "shared": torch.zeros(4)}
    with pytest.raises(RuntimeError, match="shape"):
        error_sums(torch.ones(9, 4), torch.arange(9) % 3, 3, head)


def gaussian_delta(epsilon, multipliers):
    """The exact curve of composed Gaussian releases (Balle and Wang, 2018)."""
    mu = math.sqrt(sum(each**-2 for each in multipliers))
    ahead, behind = stats.norm.cdf([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
    return ahead - math.exp(epsilon) * behind


def measured_noise(run):
    examples, noise = examples_by_site(run), {MEAN_STEP: [], ERROR_STEP: []}
    for request, _, reply in run.messages(MEAN_STEP):
        exact = mean_sums(*examples[request["site"]], 3)
        noise[MEAN_STEP].append(flat(reply["noised_mean"]) - flat(exact))
    for request, asked, reply in run.messages(ERROR_STEP):
        exact = error_sums(*examples[request["site"]], 3, asked["head"])
        noise[ERROR_STEP].append(flat(reply["noised_errors"]) - flat(exact))
    return torch.stack(noise[MEAN_STEP]), torch.stack(noise[ERROR_STEP])


def test_the_noise_that_was_sent_pays_for_the_epsilon_that_is_stated(run):
    first, later = measured_noise(run)
    spent = account(run, "dusk-0")
    [charged] = [each for each in spent.history if each.steps == len(later) // len(SITES) + 1]
    assert float(later.std()) == pytest.approx(charged.noise_multiplier, rel=0.07)
    assert float(first.std()) == pytest.approx(charged.noise_multiplier, rel=0.33)
    assert first.abs().amax(dim=0).min() > 1e-2  # No coordinate goes without.
    # Shared noise would cancel between two sums.
    assert (torch.corrcoef(later) - torch.eye(len(later))).abs().max() < 0.6
    multipliers = [each.noise_multiplier for each in spent.history for _ in range(each.steps)]
    assert gaussian_delta(8, multipliers) < 1e-5 < gaussian_delta(7.2, multipliers)


def test_a_cap_doubles_the_noise_and_not_the_cost(train, run):
    capped = train(*RECIPE, "data.max_per_site=20")
    ratio = measured_noise(capped)[1].std() / measured_noise(run)[1].std()
    assert float(ratio) == pytest.approx(2, rel=0.1)
    assert 7.97 < account(capped, "dusk-0").epsilon <= 8


def pooled_descent(features, labels, steps):
    """One image at a time, with gradients from autograd."""
    features, size = features.double(), features.shape[1]
    shared = functional.normalize(features.mean(dim=0), dim=0)
    weight, velocity, rate = torch.zeros(3, size).double(), 0, None
    for _ in range(steps):
        total = 0
        for feature, label in zip(features, labels, strict=True):
            logits = (weight @ feature + labels.bincount().log()).requires_grad_()
            [slope] = torch.autograd.grad(functional.cross_entropy(logits, label), logits)
            own = functional.normalize(feature - shared * (shared @ feature), dim=0)
            total -= (slope / max(slope.norm(), FULL_ERROR)).outer(own)
        rate = rate or STRIDE * math.sqrt(3 / size) / total.norm()
        velocity = MOMENTUM * velocity + total
        weight = weight + rate * velocity
    return weight.float()


def test_without_noise_it_is_gradient_descent_on_the_pooled_images(train, monkeypatch):
    monkeypatch.setattr("client_app.methods.private_head.add_noise", lambda sums, *_: sums)
    run = train(*RECIPE, "private_head.steps=3", "data.sites_per_domain=2", "sites.policy=open")
    pooled = [torch.cat(each) for each in zip(*examples_by_site(run).values(), strict=True)]
    expected = pooled_descent(*pooled, steps=3)
    torch.testing.assert_close(run.weights["head.weight"], expected, atol=2e-3, rtol=2e-3)
    assert not run.weights["head.bias"].any()


def test_all_that_leaves_is_private_or_public(run, command):
    for site in (*SITES, "zoo"):
        records = verify(run.folder.sites_folder / site).records
        public = {each["channel"] for each in records if each["protection"] != "dp"}
        assert public == {"profile", "budget"}
        audit = json.loads(command("audit", run.folder.sites_folder / site, "--json")[1])
        assert audit["not_covered_by_dp"] == []
    assert run.summary["privacy"]["not_covered_by_dp"] == []
    assert {"noised_mean", "noised_errors"} < set(run.summary["privacy"]["covered_by_dp"])
    assert all(7.97 < run.summary["sites"][site]["epsilon"] <= 8 for site in SITES)
    assert not run.folder.config().data.near_duplicates
    held_out = {request["step"] for request, *_ in run.traffic if request["site"] == "zoo"}
    assert held_out == {"hello", "evaluate"}


def test_a_held_out_site_spends_the_whole_epsilon_on_its_score(run):
    [charged] = account(run, "zoo").history
    assert (charged.steps, charged.noise_multiplier) == (1, pytest.approx(0.638, abs=0.002))
    [(asked, body, _)] = [e for e in run.traffic if (e[0]["site"], e[0]["step"]) == LAST_STEP]
    payload, cases = wire.decode(body), []
    for number in range(1, 31):
        payload["request"] = pack_json(asked | {"round": number})
        scores = wire.decode(respond(wire.encode(payload), {"partition-id": 0}))["class_scores"]
        cases.append(torch.maximum(scores["right"], scores["wrong"]))
    # One image moves both `metrics` and `class_scores`.
    assert float(torch.stack(cases).var(dim=0).mean().sqrt()) == pytest.approx(0.9, rel=0.4)
    # A training site's noise would hide whether a class of 20 images is there at all.
    assert run.summary["all_unseen"]["metrics"]["balanced_accuracy"] is not None


def test_a_site_that_requires_dp_admits_it(tmp_path):
    config = compose_config(["recipe=private_head"])
    privacy = {"require_dp": True, "budget": 8}
    data = {config.data.name: tmp_path}
    Policy(name="a", state=tmp_path, data=data, privacy=privacy).admit(config)


def test_one_setting_gives_the_whole_epsilon_and_a_budget_binds(train, run, tmp_path):
    overrides = *RECIPE, "private_head.epsilon=1", "privacy.budget=1", f"sites.state={tmp_path}"
    strict = train(*overrides)
    assert all(0.99 < strict.summary["sites"][site]["epsilon"] <= 1 for site in SITES)
    noises = [each.summary["privacy"]["metrics_noise"] for each in (strict, run)]
    assert noises[0] > 6 * noises[1]
    with pytest.raises(FedWildError, match="budget is too small"):
        train(*overrides, "seed=1")


def test_resuming_costs_nothing_more(train, run, tmp_path):
    def cut(request, reply):
        if request["step"] == "evaluate":
            raise PowerCut

    with pytest.raises(PowerCut):
        train(*RECIPE, "privacy.budget=8", out=tmp_path, tamper=cut)
    resumed = train(*RECIPE, "privacy.budget=8", out=tmp_path, resume=True)
    assert all(account(resumed, site).history == account(run, site).history for site in SITES)


def test_secure_sums_mask_the_noised_sums(train, monkeypatch):
    monkeypatch.setattr("client_app.methods.private_head.add_noise", lambda sums, *_: sums)
    secure, plain = train(*RECIPE, "methods=[secure_sum]"), train(*RECIPE)
    torch.testing.assert_close(secure.weights, plain.weights)
    for *_, reply in secure.messages(ERROR_STEP):
        assert np.median(reply["noised_errors"]["sums"].double().abs()) > 2**55
    assert secure.summary["privacy"]["not_covered_by_dp"] == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"arguments": {"exchange": 8}}, "beyond the run's"), ({"step": "train"}, "has no rounds")],
)
def test_a_site_sends_nothing_that_was_not_planned(run, changes, reason):
    before = account(run, "dusk-0")
    assert reason in unpack_json(ask_again(run, ERROR_STEP, **changes)["refusal"])["reason"]
    assert account(run, "dusk-0") == before


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("rounds=1", "leaves none for rounds"),
        ("methods=[dp_sgd]", "leaves none for rounds"),
        ("model.neck=64", "frozen encoder's own features"),
        ("methods=[closed_form]", "no DP covers its sums"),
        ("methods=[deep_ensemble]", "one plain head"),
        ("without=[private_head]", "the weights would"),
    ],
)
def test_an_unsound_run_is_refused(override, reason):
    with pytest.raises(InputError, match=reason):
        compose_config(["recipe=private_head", override])
