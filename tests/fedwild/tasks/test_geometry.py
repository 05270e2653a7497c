"""Whatever is marked on an image is found again from the moved pixels alone."""

import pytest
import torch
from torch.nn import functional
from torchvision.ops import masks_to_boxes

from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.training.augmentation import Warp, small_warp
from fedwild.training.geometry import draw_warp
from fedwild.training.task import Batch

COUNT, SIDE = 24, 64
MIRROR = Warp(torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]]), SIDE)
WARPS = {
    "turns": RandomGeometryOptions(quarter_turns=True, zoom=0.3),
    "rotation": RandomGeometryOptions(rotation=180),
    "crop": RandomGeometryOptions(crop=40, rotation=20),
    "shear": None,
}


@pytest.fixture(params=WARPS)
def warp(request):
    images, generator = torch.zeros(COUNT, 3, SIDE, SIDE), torch.Generator().manual_seed(0)
    if options := WARPS[request.param]:
        return draw_warp(images, options, generator)
    return small_warp(images, 0.2, generator)


def batch_of(image, **annotations):
    repeated = {name: each.expand(COUNT, *each.shape) for name, each in annotations.items()}
    return Batch(image.expand(COUNT, 3, SIDE, SIDE), torch.zeros(COUNT), repeated)


def patch(left, top, right, bottom):
    image = torch.zeros(SIDE, SIDE)
    image[top:bottom, left:right] = 1
    return image


def test_boxes(task_of, warp):
    box = [20, 26, 40, 36]
    marks = {
        "boxes": torch.tensor([box, [0, 0, 0, 0]]) / SIDE,
        "box_classes": torch.tensor([0, -1]),
    }
    moved = task_of("detection").moved(batch_of(patch(*box), **marks), warp)

    boxes = moved.annotations["boxes"][:, 0]
    whole = ((boxes > 0) & (boxes < 1)).all(dim=1)
    seen = masks_to_boxes(moved.images[whole, 0] > 0.25) + torch.tensor([0, 0, 1, 1])
    assert whole.sum() >= 10
    torch.testing.assert_close(boxes[whole] * warp.size, seen, atol=1.3, rtol=0)
    assert moved.annotations["box_classes"][whole].tolist() == [[0, -1]] * int(whole.sum())


def test_a_box_that_leaves_the_view_is_dropped_and_one_on_its_edge_is_cut(task_of):
    right_half = Warp(torch.tensor([[[0.5, 0, 0.5], [0, 1, 0]]]).expand(COUNT, 2, 3), SIDE)
    boxes = torch.tensor([[0.1, 0.1, 0.52, 0.3], [0.4, 0.1, 0.8, 0.3]])
    batch = batch_of(patch(0, 0, 1, 1), boxes=boxes, box_classes=torch.tensor([0, 1]))
    moved = task_of("detection").moved(batch, right_half).annotations
    assert moved["box_classes"][0].tolist() == [-1, 1]
    assert moved["boxes"][0, 1].tolist() == pytest.approx([0, 0.1, 0.6, 0.3])


def test_masks(task_of, warp):
    image = patch(10, 20, 44, 36)
    moved = task_of("segmentation", "ab").moved(batch_of(image, pixel_classes=image.short()), warp)
    mask, pixels = moved.annotations["pixel_classes"], moved.images[:, 0]
    assert mask.unique().tolist() == [-1, 0, 1]
    assert (pixels[mask == 1] >= 0.25).all()
    assert (pixels[mask == 0] <= 0.75).all()


def test_joints_follow_and_swap_sides_in_a_mirror(task_of, warp):
    marks = {"joints": torch.tensor([[29, 35]]) / SIDE, "joint_classes": torch.tensor([0])}
    task = task_of("pose", ["left_knee", "neck", "right_knee"])
    moved = task.moved(batch_of(patch(27, 33, 31, 37), **marks), warp)

    centres, weights = (torch.arange(warp.size) + 0.5), moved.images[:, 0]
    seen = torch.stack([weights.sum(dim=1) @ centres, weights.sum(dim=2) @ centres], dim=1)
    seen /= weights.sum(dim=(1, 2))[:, None]
    joints = moved.annotations["joints"][:, 0] * warp.size
    whole = ((joints > 4) & (joints < warp.size - 4)).all(dim=1)
    torch.testing.assert_close(joints[whole], seen[whole], atol=0.2, rtol=0)
    expected = torch.where(torch.linalg.det(warp.matrices[:, :, :2]) < 0, 2, 0)
    assert moved.annotations["joint_classes"][whole, 0].equal(expected[whole])


@pytest.mark.parametrize(
    "options", [RandomGeometryOptions(rotation=180), RandomGeometryOptions(quarter_turns=True)]
)
def test_normals_still_point_down_the_moved_slope(task_of, options):
    rows, columns = torch.meshgrid(*[torch.arange(SIDE) / SIDE] * 2, indexing="ij")
    normals = functional.normalize(torch.tensor([0.6, 0.2, -1]), dim=0).expand(SIDE, SIDE, 3)
    batch = batch_of(0.6 * columns + 0.2 * rows, normals=normals)
    moved = task_of("normals").moved(batch, draw_warp(batch.images, options, torch.Generator()))

    ramp = moved.images[:, 0]
    slope = torch.stack([ramp[:, 32, 34] - ramp[:, 32, 30], ramp[:, 34, 32] - ramp[:, 30, 32]], 1)
    found = moved.annotations["normals"][:, 32, 32]
    torch.testing.assert_close(*map(functional.normalize, (found[:, :2], slope)), atol=1e-3, rtol=0)
    torch.testing.assert_close(found.norm(dim=1), torch.ones(COUNT))


def test_a_cloud_is_moved_and_not_the_grid_that_holds_it(task_of):
    cloud = torch.rand(1, 3, 4, 4)
    moved = task_of("pointcloud").moved(Batch(cloud, torch.zeros(1)), MIRROR).images
    torch.testing.assert_close(moved, torch.cat([1 - cloud[:, :1], cloud[:, 1:]], dim=1))
