import pytest
import torch
from torch.nn import functional

from fedwild.encoders.patch_maps import PatchMaps
from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.tasks.maps import masks
from fedwild.training.geometry import draw_warp
from models.network import Forward
from models.trunks import Trunk


class Blur(Trunk):
    """It sees three pixels to each side, which is less than windows overlap."""

    def whole(self, images):
        maps = functional.avg_pool2d(images, 7, self.stride, 3)
        return Forward(images.amax(dim=(2, 3)), maps, images.amax(dim=(2, 3)))


@pytest.mark.parametrize(("side", "stride"), [(33, 1), (100, 1), (96, 4), (152, 8)])
def test_windows_give_a_local_models_answer_on_the_whole_image(side, stride):
    trunk, images = Blur(), torch.rand(2, 3, side, side)
    trunk.stride, trunk.tile = stride, 32
    assert torch.allclose(trunk(images).outputs, trunk.whole(images).outputs)
    assert trunk(images).latents.shape == (2, 3)


def test_each_view_is_encoded_once_however_it_is_batched(tmp_path):
    images, seen = torch.randint(256, (5, 3, 28, 28)) / 255, []
    memory, options = (
        PatchMaps(tmp_path / "features/0"),
        RandomGeometryOptions(views=3, rotation=20),
    )

    def encode(batch):
        seen.extend(batch)
        return functional.avg_pool2d(batch, 14)

    memory(images, encode)
    for seed in range(40):
        generator = torch.Generator().manual_seed(seed)
        some = images[torch.randperm(5, generator=generator)[:3]]
        views = draw_warp(some, options, generator).images(some)
        assert torch.allclose(memory(views, encode), functional.avg_pool2d(views, 14), atol=1e-3)
    assert len(seen) == 5 * 3


@pytest.mark.parametrize("shape", [(5, 4), (50, 91)])
def test_strips_are_the_bilinear_enlargement(monkeypatch, shape):
    monkeypatch.setattr(masks, "VALUES_IN_STRIP", 1000)
    scores = torch.rand(3, 12, 12)
    strips = torch.cat([each for _, each in masks.enlarged(scores, shape)], dim=1)
    assert torch.allclose(
        strips, functional.interpolate(scores[None], shape, mode="bilinear")[0], atol=1e-5
    )
