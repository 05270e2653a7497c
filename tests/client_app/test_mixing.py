import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional

from client_app.methods.amplitude_mix import mix_window
from client_app.methods.random_optics import random_lens, random_light
from fedwild.training.augmentation import draw_beta
from fedwild.training.styles import restyled
from models.pruning import slice_weights, strongest_channels

GENERATOR = torch.Generator().manual_seed(0)
IMAGES, OTHERS = torch.rand(2, 4, 3, 10, 10, generator=GENERATOR)
SMALL_SPLITS = ("data.val_share=0.05", "data.calibration_share=0.05", "data.test_share=0.05")


def test_a_window_of_radius_zero_changes_only_the_channel_means():
    sums = OTHERS.sum(dim=(2, 3), keepdim=True)
    mixed = mix_window(IMAGES, sums, torch.ones(4))
    torch.testing.assert_close(mixed, IMAGES - IMAGES.mean((2, 3), keepdim=True) + sums / 100)


def test_amplitudes_are_mixed_within_the_symmetric_window_as_numpy_would():
    own, other = np.fft.fft2(IMAGES.numpy()), np.abs(np.fft.fft2(OTHERS.numpy()))
    low = np.abs(np.fft.fftfreq(10, 0.1)) <= 2
    amplitude = np.where(np.outer(low, low), 0.75 * np.abs(own) + 0.25 * other, np.abs(own))
    expected = np.fft.ifft2(amplitude * np.exp(1j * np.angle(own))).real
    window = torch.from_numpy(other[:, :, [-2, -1, 0, 1, 2], :3]).float()
    np.testing.assert_allclose(
        mix_window(IMAGES, window, torch.full((4,), 0.25)), expected, atol=1e-5
    )


def test_restyled_maps_have_the_blended_moments():
    mean, std = torch.rand(2, 4, 3, generator=GENERATOR)
    maps = restyled(IMAGES, mean, std, torch.full((4,), 0.25))
    own_std = IMAGES.std((2, 3), correction=0)
    torch.testing.assert_close(maps.mean((2, 3)), 0.25 * IMAGES.mean((2, 3)) + 0.75 * mean)
    torch.testing.assert_close(maps.std((2, 3), correction=0), 0.25 * own_std + 0.75 * std)


def test_a_pruned_model_takes_the_styles_of_the_channels_that_it_kept(bench):
    means = torch.arange(6.0)[None] * 100
    peers = {"counts": torch.ones(1), "backbone.2/mean": means, "backbone.2/std": means * 0 + 1}
    options = ("style_mix.layers=1", "style_mix.probability=1", "style_mix.concentration=1e6")
    made = bench("style_mix", *options, inbox={"styles": peers})
    model_spec, weights = made.part.context.model_spec, made.part.context.inbox["weights"]
    kept = strongest_channels(model_spec.plan(), weights, 0.8)
    narrow = model_spec.loaded(slice_weights(model_spec.plan(), weights, kept), made.trainer.device)
    made.trainer.go_on_with(narrow, kept, dict)
    maps = torch.nn.Sequential(*list(narrow.backbone)[:3])(made.batch().images)
    torch.testing.assert_close(maps.mean((0, 2, 3)), kept["backbone.0"] * 50.0, atol=0.5, rtol=0)


def test_the_mixup_loss_is_the_blend_of_both_labels_losses(bench):
    partner, label = torch.randn(1, 128, generator=GENERATOR), torch.tensor([[0.2, 0.8, 0.0]])
    peers = {"counts": torch.ones(1), "latents": partner, "labels": label}
    # At this concentration every blend is half and half.
    made = bench("cross_mixup", "cross_mixup.concentration=1e12", inbox={"latent_means": peers})
    batch = made.batch()
    logits = made.model.head((made.model(batch.images).latents + partner) / 2)
    both = [functional.cross_entropy(logits, each) for each in (batch.labels, label.expand(12, 3))]
    assert made.penalty(batch).item() == pytest.approx(sum(both).item() / 2, rel=1e-4)


def test_blends_are_drawn_from_the_beta_distribution():
    draws = draw_beta(2000, 0.5, torch.Generator().manual_seed(0))
    assert stats.kstest(draws, stats.beta(0.5, 0.5).cdf).pvalue > 0.01


CHANNELS = ("amplitudes", "styles", "latent_means")
RELAYS = ("recipe=fedavg", "methods=[amplitude_mix,style_mix,cross_mixup]")


def test_a_site_is_sent_the_other_sites_averages_and_not_its_own(train):
    run = train(*RELAYS, *SMALL_SPLITS)
    first, second = run.messages("train")[:3], run.messages("train")[3:]
    for channel, least in zip(CHANNELS, (32, 10, 10), strict=True):
        for request, inbox, _ in second:
            others = [sent[channel] for asked, _, sent in first if asked["site"] != request["site"]]
            assert inbox[channel]["counts"].min() >= least
            for key, rows in inbox[channel].items():
                expected = sum(each[key].sum(dim=0) for each in others)
                torch.testing.assert_close(rows.sum(dim=0), expected)
    # Groups that changed could be solved for single images.
    assert first[0][2]["amplitudes"]["amplitudes"].equal(second[0][2]["amplitudes"]["amplitudes"])


def test_a_site_with_too_few_images_to_average_sends_nothing(train):
    run = train(*RELAYS, "data.max_per_site=9")
    assert not [name for *_, sent in run.messages("train") for name in CHANNELS if name in sent]


@pytest.mark.parametrize("change", [random_light, random_lens])
def test_optics_change_each_image_by_itself_and_keep_its_pattern(change):
    images = functional.interpolate(IMAGES, scale_factor=4)
    swapped = torch.cat([images[:1], 1 - images[1:]])
    first, second = (change(each, torch.Generator().manual_seed(1)) for each in (images, swapped))
    assert first[0].equal(second[0])
    assert 0 <= first.min() <= first.max() <= 1
    assert 0.5 < stats.pearsonr(first[0].flatten(), images[0].flatten()).statistic < 0.9999
