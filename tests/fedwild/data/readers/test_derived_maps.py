"""The derived targets, against surfaces and pictures whose answers are known."""

import numpy as np
import pytest

from fedwild.tasks.maps.quantities import Surface, edge_texture, keypoints2d

HEIGHT, WIDTH = 96, 128
ROWS, COLUMNS = np.indices((HEIGHT, WIDTH)) + 0.5
FOCAL = WIDTH / 2 / np.tan(np.radians(30))
RAYS = np.dstack([(COLUMNS - WIDTH / 2) / FOCAL, (ROWS - HEIGHT / 2) / FOCAL, np.ones_like(ROWS)])
TILTED = np.array([0.36, -0.48, -0.8])
FROM_DEPTH = ("normals", "edge_occlusion", "reshading", "curvature")


def plane(normal):
    return (-1 / (RAYS @ normal)).astype(np.float32)


def sphere(distance, radius, side):
    """The depth of a ball's near side (-1), or of a bowl (1), with NaN around it."""
    square = (RAYS**2).sum(axis=2)
    reach = distance**2 - square * (distance**2 - radius**2)
    depth = (distance + side * np.sqrt(np.where(reach > 0, reach, np.nan))) / square
    return depth.astype(np.float32)


def test_a_tilted_plane_is_flat_to_its_borders():
    surface = Surface(plane(TILTED))
    assert np.abs(surface.normals - TILTED).max() < 1e-3
    assert np.abs(surface.curvature - 0.5).max() < 1e-2
    assert surface.edge_occlusion.max() == 0
    cosine = -(RAYS @ TILTED) / np.linalg.norm(RAYS, axis=2)
    assert np.abs(surface.reshading[..., 0] - cosine).max() < 1e-3


def test_eight_bits_give_clean_maps():
    depth = plane(TILTED)
    surface = Surface(np.round(depth / depth.max() * 255))
    assert np.degrees(np.arccos(np.minimum(surface.normals @ TILTED, 1))).mean() < 1.5
    assert np.abs(surface.curvature - 0.5).mean() < 0.02
    assert surface.edge_occlusion.max() < 0.01


@pytest.mark.parametrize("side", [-1, 1])
def test_a_sphere_has_its_normals_and_curvature(side):
    depth = sphere(3, 1, side)
    surface, middle = Surface(depth), np.s_[36:60, 52:76]
    normals = -side * (RAYS * depth[..., None] - [0, 0, 3])
    assert np.abs(surface.normals - normals)[middle].max() < 0.02
    expected = 0.5 + 0.5 * np.tanh(-side * depth[..., None] / 12)
    assert np.abs(surface.curvature - expected)[middle].max() < 0.01


def test_a_step_is_an_edge_and_bends_no_normal():
    surface = Surface(np.where(COLUMNS < 64, 2, 3).astype(np.float32))
    edge = surface.edge_occlusion[40, :, 0]
    assert edge[63:65].min() > 0.8
    assert max(edge[:59].max(), edge[69:].max()) < 0.01
    assert np.abs(surface.normals - [0, 0, -1]).max() < 0.01


def test_a_crease_is_concave_one_way_and_no_edge():
    surface = Surface(np.minimum(plane([0.6, 0, -0.8]), plane([-0.6, 0, -0.8])))
    assert surface.edge_occlusion.max() < 0.01
    assert surface.curvature[48, 64] == pytest.approx([0.5, 0], abs=0.1)


@pytest.mark.parametrize("target", FROM_DEPTH)
def test_holes_do_not_spread_and_the_unit_does_not_matter(target):
    depth = np.fmin(sphere(3, 1, -1), 4)
    depth[40:50, 60:70] = np.nan
    metres, millimetres = (getattr(Surface(depth * scale), target) for scale in (1, 1000))
    assert np.array_equal(np.isnan(metres).any(axis=2), np.isnan(depth))
    assert np.nanmax(np.abs(metres - millimetres)) < 0.01


def test_edges_follow_contrast_and_keypoints_mark_corners():
    picture = np.zeros((64, 64), np.float32)
    picture[16:48, 16:48] = 0.3
    edges, corners = edge_texture(picture), keypoints2d(picture)
    assert edges[32, 16] == pytest.approx(0.7, abs=0.1)
    assert edge_texture(picture / 2)[32, 16] == pytest.approx(edges[32, 16] / 2)
    assert corners[16, 16] > 0.4
    assert max(edges[32, 32], corners[32, 16], corners[32, 32]) < 0.01
