"""Pictures of annotations and predictions, for contact sheets, `predict` and the report."""

from collections.abc import Sequence

from PIL import Image

from fedwild.data.annotations import Annotations
from fedwild.tasks.boxes.drawing import draw_boxes
from fedwild.tasks.joints.drawing import draw_joints
from fedwild.tasks.maps.drawing import draw_mask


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
