"""FCOS (Tian et al., 2019), the one-stage detector: torchvision's heads and loss."""

from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models.detection import fcos
from torchvision.models.detection.anchor_utils import AnchorGenerator

from models.detector import STRIDES, Detector, Objects, canvas, pyramid, surest
from models.network import Parts

HEAD_CONVOLUTIONS = 1
LEAST_CANDIDATES, LEAST_SCORE, MOST_OVERLAP = 500, 0.1, 0.5
OUTPUTS = ("cls_logits", "bbox_regression", "bbox_ctrness")


class Fcos(Detector):
    """Every cell of the pyramid names a class, and its distances to a box's sides."""

    def __init__(self, parts: Parts, classes: int) -> None:
        super().__init__(parts)
        width = self.trunk.out_channels
        # torchvision's own heads have 32 groups, which a pruned width would not divide into.
        norm = partial(nn.GroupNorm, 1)
        head = fcos.FCOSHead(32, 1, classes, num_convs=0)
        head.classification_head = fcos.FCOSClassificationHead(
            width, 1, classes, HEAD_CONVOLUTIONS, norm_layer=norm
        )
        head.regression_head = fcos.FCOSRegressionHead(width, 1, HEAD_CONVOLUTIONS, norm)
        # Distances pass a ReLU, so one that starts below zero would never learn.
        nn.init.constant_(head.regression_head.bbox_reg.bias, 2)
        no_backbone = nn.Identity()
        no_backbone.out_channels = width  # type: ignore[assignment]
        with torch.device("cpu"):
            cells = AnchorGenerator([(each,) for each in STRIDES], [(1.0,)] * len(STRIDES))
        self.fcos = fcos.FCOS(no_backbone, classes, anchor_generator=cells, head=head)

    def losses(self, maps: Tensor, truths: list[Objects]) -> Tensor:
        levels, (images, side) = pyramid(maps), canvas(maps)
        outputs, anchors = self.fcos.head(levels), self.fcos.anchor_generator(images, levels)
        rows = {name: each.split(1) for name, each in outputs.items()}
        losses = []
        for row, truth in enumerate(truths):
            target = {"boxes": truth.boxes * side, "labels": truth.classes}
            own = {name: each[row] for name, each in rows.items()}
            terms = self.fcos.compute_loss([target], own, [anchors[row]], _cells(levels))
            losses.append(torch.stack(list(terms.values())).sum())
        return torch.stack(losses)

    def objects_in(self, maps: Tensor) -> Objects:
        levels, (images, side) = pyramid(maps), canvas(maps)
        [anchors], outputs = self.fcos.anchor_generator(images, levels), self.fcos.head(levels)
        logits, offsets, centres = (outputs[name][0] for name in OUTPUTS)
        scores = (logits.sigmoid() * centres.sigmoid()).sqrt().flatten()
        # Every cell may find an object.
        scores, places = scores.topk(min(len(scores), max(LEAST_CANDIDATES, len(anchors))))
        cells, classes = places // logits.shape[1], places % logits.shape[1]
        boxes = self.fcos.box_coder.decode(offsets[cells], anchors[cells]).clamp(0, side)
        [rows] = (scores > LEAST_SCORE).nonzero(as_tuple=True)
        rows = rows[surest(boxes[rows], scores[rows], classes[rows], side, MOST_OVERLAP)]
        return Objects(boxes[rows] / side, classes[rows], scores[rows])

    def traced_heads(self, maps: Tensor) -> list[Tensor]:
        classifier, regressor = self.fcos.head.children()
        boxes = regressor.conv(maps)
        logits = classifier.cls_logits(classifier.conv(maps))
        return [logits, regressor.bbox_reg(boxes), regressor.bbox_ctrness(boxes)]

    def head_outputs(self) -> list[nn.Module]:
        classifier, regressor = self.fcos.head.children()
        return [classifier.cls_logits, regressor.bbox_reg, regressor.bbox_ctrness]


def _cells(levels: list[Tensor]) -> list[int]:
    return [each.shape[2] * each.shape[3] for each in levels]


def build(parts: Parts, classes: int) -> Detector:
    """Build the network."""
    return Fcos(parts, classes)
