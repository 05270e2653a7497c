"""Pictures of annotations and predictions, for contact sheets, `predict` and the report."""

from collections.abc import Sequence

from PIL import Image

from fedwild.data.annotations import Annotations
from fedwild.drawing.boxes import draw_boxes
from fedwild.drawing.clouds import draw_cloud
from fedwild.drawing.colours import class_colour
from fedwild.drawing.joints import draw_joints
from fedwild.drawing.maps import draw_map, draw_mask, mask_colour

__all__ = ["class_colour", "draw", "draw_cloud", "draw_map", "mask_colour"]


def draw(image: Image.Image, annotations: Annotations, classes: Sequence[str]) -> Image.Image:
    """Return an RGB copy of the image, with its mask, boxes and joints on it.

    Rows with NO_CLASS are padding. A prediction may add `box_scores`.
    """
    canvas = image.convert("RGB")
    if "pixel_classes" in annotations:
        draw_mask(canvas, annotations["pixel_classes"], classes)
    if "boxes" in annotations:
        draw_boxes(canvas, annotations, classes)
    if "joints" in annotations:
        draw_joints(canvas, annotations, classes)
    return canvas
