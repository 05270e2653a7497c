import numpy as np
import pytest
from PIL import Image

from fedwild.tasks.clouds.drawing import draw_cloud
from fedwild.tasks.drawing import draw
from fedwild.tasks.maps.drawing import draw_map
from fedwild.tasks.palette import class_colour

BLACK = (0, 0, 0)


def drawn(classes, size=(200, 100), **annotations):
    image = Image.new("RGB", size)
    result = draw(image, {name: np.array(each) for name, each in annotations.items()}, classes)
    assert (result.size, image.getbbox()) == (size, None)
    return result


def test_a_box_follows_the_aspect_and_padding_is_not_drawn():
    boxes = [[0.5, 0.5, 1, 1], [0, 0, 0.2, 0.2], [np.nan] * 4]
    image = drawn(["a", "b"], boxes=boxes, box_classes=[1, -1, 0])
    assert image.getpixel((100, 80)) == image.getpixel((150, 99)) == class_colour(1)
    assert image.getpixel((150, 80)) == BLACK
    assert image.crop((0, 0, 95, 100)).getbbox() is None


def test_a_label_shows_the_score_and_any_name_on_one_line():
    box = {"boxes": [[0, 0.5, 0.1, 1]], "box_classes": [0]}
    plain = drawn(["a\nb\udcff"], **box).getbbox()
    scored = drawn(["a\nb\udcff"], **box, box_scores=[0.9]).getbbox()
    assert scored[2] > plain[2]
    assert plain[1] == drawn(["a"], **box).getbbox()[1]


def test_background_and_unlabelled_pixels_stay_clear():
    image = drawn(["Background", "cell"], pixel_classes=[[0, 1], [-1, 1]])
    assert image.getbbox() == (100, 0, 200, 100)
    assert image.getpixel((150, 50)) == pytest.approx(np.array(class_colour(1)) * 0.55, abs=2)


@pytest.mark.parametrize(("other", "joined"), [("Left Elbow", True), ("right_elbow", False)])
def test_limbs_join_joints_by_name(other, joined):
    image = drawn(["left_wrist", other], joints=[[0.1, 0.5], [0.9, 0.5]], joint_classes=[0, 1])
    assert image.getpixel((20, 50)) != BLACK
    assert (image.getpixel((100, 50)) != BLACK) == joined


def test_colours_differ():
    assert len({class_colour(index) for index in range(200)}) == 200


def test_maps_show_their_values_and_unknown_pixels_are_black():
    near, far, unknown = np.array(draw_map("depth", np.array([[[1], [9], [np.nan]]])), int)[0]
    assert near.sum() > far.sum() > unknown.sum() == 0
    assert draw_map("normals", np.array([[[0, 0, -1]]])).getpixel((0, 0)) == (128, 128, 255)
    assert draw_map("edge_texture", np.ones((1, 1, 1))).getpixel((0, 0)) == (255, 255, 255)
    assert draw_map("curvature", np.array([[[1, 0]]])).getpixel((0, 0)) == (255, 0, 128)
    assert draw_map("autoencoder", np.array([[[0, 2, 0.2]]])).getpixel((0, 0)) == (0, 255, 51)


def test_a_cloud_is_drawn_with_z_up():
    rows, columns = np.nonzero(np.array(draw_cloud(np.uint8([[128, 128, 255]]), 64))[..., 0] < 255)
    assert rows.max() < 10
    assert columns.mean() == pytest.approx(32, abs=2)
