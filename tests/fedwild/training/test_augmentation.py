import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional

from client_app.methods import random_optics as optics
from fedwild.training.augmentation import (
    KERNEL_SIZES,
    fourier_augment,
    mix_amplitudes,
    random_filter,
    small_warp,
)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


IMAGES = torch.rand(4, 3, 9, 9, generator=seeded(7))


def mixed_with(others, share):
    both, partners = torch.cat([IMAGES, others]), torch.arange(8).roll(4)
    return mix_amplitudes(both, partners, torch.full((8,), share))[:4]


def test_mixing_with_a_circular_shift_changes_nothing():
    shifted = IMAGES.roll((2, 5), dims=(2, 3))
    torch.testing.assert_close(mixed_with(shifted, 0.7), IMAGES)


def test_a_quarter_of_twice_the_image_gives_five_quarters():
    torch.testing.assert_close(mixed_with(2 * IMAGES, 0.25), 1.25 * IMAGES)


def test_mixing_matches_the_formula_in_numpy():
    own, other = (np.fft.fft2(each.numpy()) for each in (IMAGES, IMAGES.flip(0)))
    expected = np.fft.ifft2((0.6 * abs(own) + 0.4 * abs(other)) * np.exp(1j * np.angle(own))).real
    mixed = mixed_with(IMAGES.flip(0), 0.4)
    np.testing.assert_allclose(mixed, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_each_image_is_convolved_with_its_own_filter(seed):
    draws = seeded(seed)
    size = KERNEL_SIZES[torch.randint(4, (), generator=draws)]
    filters = torch.randn(4, 3, 3, size, size, generator=draws).numpy()
    shares = torch.rand(4, generator=draws).numpy()
    result = random_filter(IMAGES, seeded(seed))
    for image, bank, share, actual in zip(IMAGES.numpy(), filters, shares, result, strict=True):
        planes = np.array(
            [
                sum(
                    ndimage.correlate(2 * image[c] - 1, kernels[c], mode="nearest")
                    for c in range(3)
                )
                for kernels in bank
            ]
        )
        stretched = (planes - planes.min()) / np.ptp(planes)
        np.testing.assert_allclose(actual, share * image + (1 - share) * stretched, atol=1e-5)


def test_a_warp_moves_pixels_only_as_far_as_its_bound():
    torch.testing.assert_close(small_warp(IMAGES, 0, seeded()).images(IMAGES), IMAGES)
    dot = torch.zeros(200, 1, 33, 33)
    dot[:, :, 16, 16] = 1
    columns = small_warp(dot, 0.15, seeded()).images(dot).flatten(1).argmax(dim=1) % 33
    assert 2 <= (columns - 16).abs().max() <= 4


@pytest.mark.parametrize("images", [IMAGES, torch.zeros(2, 3, 8, 8), torch.ones(1, 3, 8, 8)])
def test_results_stay_in_the_pixel_range_even_for_blank_images(images):
    for result in (random_filter(images, seeded()), fourier_augment(images, 1, seeded())):
        assert ((result >= 0) & (result <= 1 + 1e-6)).all()


def test_the_warps_grid_is_pytorchs():
    warp = small_warp(IMAGES, 0.4, seeded())
    grid = functional.affine_grid(warp.matrices, IMAGES.shape, align_corners=False)
    expected = functional.grid_sample(IMAGES, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(warp.images(IMAGES), expected)


def test_the_light_is_a_bicubic_field():
    draws = seeded()
    patches = torch.rand(4, 3, optics.LIGHT_PATCHES, optics.LIGHT_PATCHES, generator=draws)
    field = functional.interpolate(patches, (9, 7), mode="bicubic").clamp(0, 1)
    strengths = optics.MOST_LIGHT * torch.rand(4, 1, 1, 1, generator=draws)
    images = IMAGES[..., :7]
    torch.testing.assert_close(optics.random_light(images, seeded()), images.lerp(field, strengths))


def test_the_lens_blurs_as_scipy_does(monkeypatch):
    for name, neutral in {"LEAST_CONTRAST": 1, "MOST_BRIGHTNESS": 0, "MOST_NOISE": 0}.items():
        monkeypatch.setattr(optics, name, neutral)
    images, taps = IMAGES[..., :7], np.array(optics.BLUR_TAPS) / 16
    blurred = ndimage.correlate(images.numpy(), np.outer(taps, taps)[None, None], mode="nearest")
    expected = images.lerp(torch.tensor(blurred), torch.rand(4, 1, 1, 1, generator=seeded()))
    torch.testing.assert_close(optics.random_lens(images, seeded()), expected)


def test_only_the_drawn_images_have_their_amplitudes_mixed():
    images = torch.rand(40, 3, 8, 8, generator=seeded(1))
    drawn = torch.rand(40, generator=seeded()) < 0.5
    changed = (fourier_augment(images, 0.5, seeded()) != images).flatten(1).any(dim=1)
    assert not changed[~drawn].any()
    assert changed[drawn].all()
