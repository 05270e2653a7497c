"""The methods' client sides, seen through what crosses the wire."""

import pytest
import torch
from torch.nn import functional

from client_app.methods.dapperfl import fuse, latent_norm
from fedwild.data.sites import simulate
from fedwild.messages.wire import stamp_of, weights_of
from fedwild.model_spec import ModelSpec
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.training.task import load_task
from fedwild.training.trainer import Stepper
from models.pruning import slice_weights, strongest_channels

CPU = torch.device("cpu")
NO_FUSION = ("dapperfl.alpha_start=0", "dapperfl.alpha_min=0")


def site_model_and_batch(run, request, inbox):
    config = run.folder.config()
    model = ModelSpec.of(config, 3).loaded(inbox["weights"], CPU)
    site = simulate(config.data, config.seed, LABELLED_IMAGES).site(request["site"])
    examples = site.examples("train", request["classes"])
    return model, load_task(config, "abc").collate(examples, torch.arange(len(examples)), CPU)


def test_dar_is_the_mean_norm_to_the_chosen_power():
    latents = torch.tensor([[3.0, 4.0]])
    assert (float(latent_norm(latents, 2)), float(latent_norm(latents, 1))) == (25, 5)


def test_fusion_blends_parameters_and_keeps_the_tuned_buffers():
    tuned = torch.nn.BatchNorm1d(1)
    received = {name: torch.full_like(each, 11) for name, each in tuned.state_dict().items()}
    fused = fuse(received, tuned, global_share=0.9)
    assert (float(fused["weight"]), float(fused["running_var"])) == (pytest.approx(10), 1)


@pytest.mark.parametrize(("share", "full_steps"), [(0.01, 1), (0.5, 2), (1, 4)])
def test_a_site_prunes_after_its_share_of_the_first_epoch(train, monkeypatch, share, full_steps):
    is_narrow, step = [], Stepper.step

    def watched(stepper, trainer, indices):
        is_narrow.append(bool(trainer.kept))
        step(stepper, trainer, indices)

    monkeypatch.setattr(Stepper, "step", watched)
    shape = ("rounds=1", "sites.levels=[4]", "data.max_per_site=16", "train.batch_size=4")
    train("recipe=fedavg", "methods=[dapperfl]", f"dapperfl.tuning_share={share}", *shape)
    assert is_narrow[:8] == [False] * full_steps + [True] * (8 - full_steps)


def test_a_site_that_prunes_nothing_fuses_after_the_whole_epoch(train):
    shape = ("rounds=1", "sites.levels=[1]", "data.max_per_site=16", "train.batch_size=4")
    early, whole = (
        train("recipe=fedavg", "methods=[dapperfl]", f"dapperfl.tuning_share={share}", *shape)
        for share in (0.25, 1)
    )
    torch.testing.assert_close(*(run.messages("train")[0][2]["weights"] for run in (early, whole)))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_dapperfl_with_nothing_pruned_fused_or_regularised_is_fedavg(train, optimizer):
    shared = ("recipe=fedavg", "rounds=2", "train.epochs=2", f"train.optimizer={optimizer}")
    idle = ("methods=[dapperfl]", *NO_FUSION, "dapperfl.dar_weight=0", "sites.levels=[1]")
    torch.testing.assert_close(train(*shared, *idle).weights, train(*shared).weights)


def test_a_dapperfl_round_equals_the_papers_steps_done_by_hand(train):
    run = train(
        "recipe=dapperfl", "rounds=1", "sites.levels=[4]", "train.batch_size=64", "train.lr=0.1"
    )
    request, inbox, reply = run.messages("train")[0]
    model, batch = site_model_and_batch(run, request, inbox)
    model_spec = ModelSpec.of(run.folder.config(), 3)

    # The site's images fit one batch of 64, so an epoch is one step.
    def epoch(network, dar_weight, velocities):
        latents, logits, _ = network(batch.images)
        loss = functional.cross_entropy(logits, batch.labels)
        (loss + dar_weight * latents.square().sum(dim=1).mean()).backward()
        for name, parameter in network.named_parameters():
            gradient = parameter.grad + 1e-5 * parameter.data
            velocities[name] = 0.9 * velocities.get(name, 0) + gradient
            parameter.data -= 0.1 * velocities[name]
        return velocities

    velocities = epoch(model, dar_weight=0, velocities={})
    for name, parameter in model.named_parameters():
        parameter.data = 0.9 * inbox["weights"][name] + 0.1 * parameter.data
    kept = strongest_channels(model_spec.plan(), weights_of(model), 0.6)
    narrow = model_spec.loaded(slice_weights(model_spec.plan(), weights_of(model), kept), CPU)
    epoch(narrow, dar_weight=0.01, velocities=slice_weights(model_spec.plan(), velocities, kept))

    torch.testing.assert_close(reply["kept"], kept)
    torch.testing.assert_close(reply["weights"], weights_of(narrow), atol=1e-5, rtol=1e-4)


def test_dro_gets_the_loss_of_the_full_global_model_even_from_a_weak_site(default_run):
    request, inbox, reply = default_run.messages("train")[-1]
    model, batch = site_model_and_batch(default_run, request, inbox)
    losses = functional.cross_entropy(
        model.eval()(batch.images).outputs, batch.labels, reduction="none"
    )
    assert request["level"] == 5
    reported = default_run.folder.metrics()[-1]["group_losses"]["rust"]
    assert reported == pytest.approx(losses.clamp_max(5).mean().item(), rel=1e-4)
    assert float(sum(reply["loss"].values())) == pytest.approx(len(losses))


def test_a_sampled_loss_is_that_of_one_of_the_images(train):
    run = train("recipe=group_dro", "group_dro.sample=1", "rounds=1")
    request, inbox, reply = run.messages("train")[-1]
    model, batch = site_model_and_batch(run, request, inbox)
    losses = functional.cross_entropy(
        model.eval()(batch.images).outputs, batch.labels, reduction="none"
    )
    assert float(sum(reply["loss"].values())) == pytest.approx(1)
    assert (losses - 5 * reply["loss"]["share"]).abs().min() < 1e-5


def test_without_refresh_mmd_only_the_last_fit_has_mmd(train):
    def fits(*overrides):
        shared = ("methods=[foogd]", "foogd.refresh_every=1", "foogd.refresh_exchanges=1")
        run = train("recipe=fedavg", "rounds=2", *shared, "foogd.final_exchanges=1", *overrides)
        replies = [reply["score_model"] for *_, reply in run.messages("foogd.fit")]
        return [stamp_of(each) for each in (replies[0], replies[-1])]

    late, never = fits("foogd.refresh_mmd=false"), fits("foogd.mmd_weight=0")
    assert late[0] == never[0] != fits()[0]
    assert late[1] != never[1]


PLAIN = ("recipe=fedavg", "without=[mahalanobis,calibration]")


@pytest.fixture(scope="module")
def fedavg(train):
    return train(*PLAIN).weights


@pytest.mark.parametrize(
    ("method", "off", "on"),
    [
        (
            "dapperfl",
            (*NO_FUSION, "dapperfl.dar_weight=0", "sites.levels=[1]"),
            "dapperfl.dar_weight=0.1",
        ),
        (
            "dapperfl",
            (*NO_FUSION, "dapperfl.dar_weight=0", "sites.levels=[1]"),
            "dapperfl.alpha_start=0.9",
        ),
        (
            "group_dro",
            ("group_dro.size_share=1", "group_dro.step_size=9"),
            "group_dro.size_share=0",
        ),
        (
            "random_conv",
            ("random_conv.probability=0", "random_conv.warp=0"),
            "random_conv.warp=0.1",
        ),
        ("foogd", ("foogd.sag_weight=0", "foogd.fourier_probability=0"), "foogd.sag_weight=0.05"),
        (
            "foogd",
            ("foogd.sag_weight=0", "foogd.fourier_probability=0"),
            "foogd.fourier_probability=1",
        ),
        ("foogd", ("foogd.sag_weight=0", "foogd.schedule=interleaved"), "foogd.sag_weight=0.05"),
    ],
)
def test_at_zero_strength_a_method_is_fedavg_and_otherwise_it_is_not(
    train, fedavg, same_weights, method, off, on
):
    assert same_weights(train(*PLAIN, f"methods=[{method}]", *off).weights, fedavg)
    assert not same_weights(train(*PLAIN, f"methods=[{method}]", *off, on).weights, fedavg)


def test_interleaved_foogd_trains_and_averages_the_score_model_each_round(train):
    first, second = (train("recipe=foogd").messages("train")[i : i + 3] for i in (0, 3))
    key = "denoiser.0.weight"
    total = sum(reply["score_model"][key] for _, _, reply in first)
    images = sum(request["count"] for request, _, _ in first)
    torch.testing.assert_close(second[0][1]["score_model"][key], total / images)
    assert not torch.equal(first[0][1]["score_model"][key], second[0][1]["score_model"][key])


def test_only_the_first_exchange_of_a_score_fit_carries_the_encoder(default_run):
    fits = default_run.messages("foogd.fit")
    assert {
        (request["arguments"]["exchange"], "weights" in inbox) for request, inbox, _ in fits
    } == {
        (0, True),
        (1, False),
    }
