from functools import partial

import numpy as np
import torch
from scipy import ndimage

from models.contours import MIN_WINDOW_VARIANCE, Contours, edge_strengths

IMAGES = torch.rand(2, 3, 9, 9, generator=torch.Generator().manual_seed(0)) * 2 - 1


def test_edges_are_the_lengths_of_scipys_sobel_responses():
    across, down = (
        np.array([ndimage.sobel(plane, axis, mode="nearest") for plane in IMAGES[0].numpy()])
        for axis in (1, 0)
    )
    slopes = [across, down, (across + down) / 2**0.5, (across - down) / 2**0.5]
    np.testing.assert_allclose(edge_strengths(IMAGES)[0], np.linalg.norm(slopes, axis=1), atol=1e-5)


def test_edges_ignore_polarity_colour_and_contrast():
    edges = Contours()(IMAGES)[:, 3:]
    torch.testing.assert_close(Contours()(-IMAGES.flip(1))[:, 3:], edges)
    torch.testing.assert_close(Contours()(IMAGES / 2 + 0.3)[:, 3:], edges, atol=0.05, rtol=0)


def test_a_window_gives_scipys_local_contrast():
    def local(planes):
        blur = partial(ndimage.uniform_filter, size=(1, 5, 5), mode="constant")
        return blur(planes) / blur(np.ones_like(planes))

    centred = IMAGES[0].numpy() - local(IMAGES[0].numpy())
    spread = np.sqrt(local((centred**2).mean(axis=0, keepdims=True)) + MIN_WINDOW_VARIANCE)
    np.testing.assert_allclose(Contours(5)(IMAGES)[0, :3], centred / spread, atol=1e-5)


def test_with_a_window_a_crop_looks_as_it_does_within_its_image():
    image = torch.rand(1, 3, 30, 30, generator=torch.Generator().manual_seed(1))
    image[..., :8] = -1
    whole, crop = Contours(5)(image)[..., 10:], Contours(5)(image[..., 10:])
    torch.testing.assert_close(crop[..., 4:], whole[..., 4:])


def test_plain_images_keep_their_colour():
    red = torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    assert Contours()(red)[0, :3, 0, 0].tolist() == [0.5, -0.5, -0.5]
