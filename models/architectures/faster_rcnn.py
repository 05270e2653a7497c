"""Faster R-CNN (Ren et al., 2015): torchvision's proposal network and box heads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import faster_rcnn, rpn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, roi_align

from models.detector import STRIDES, Detector, Objects, canvas, pyramid, surest
from models.network import Parts

POOLED_SIDE = 5
HIDDEN = 512
PROPOSALS = 128
SAMPLED_PROPOSALS = 64
LIKELY = 0.6
"""The objectness from which a region is proposed, however many others are."""
ANCHOR_CELLS = (2, 4)
"""An anchor's side, in cells of its level."""
ASPECTS = (0.5, 1.0, 2.0)
BACKGROUND = 1
"""torchvision keeps the first label for the background."""


class FasterRcnn(Detector):
    """Proposes regions, then classifies and refines each."""

    def __init__(self, parts: Parts, classes: int) -> None:
        super().__init__(parts)
        width, hidden = self.trunk.out_channels, parts.shape.channels(HIDDEN)
        no_backbone = nn.Identity()
        no_backbone.out_channels = width  # type: ignore[assignment]
        with torch.device("cpu"):
            sizes = [tuple(stride * cells for cells in ANCHOR_CELLS) for stride in STRIDES]
            anchors = AnchorGenerator(sizes, [ASPECTS] * len(STRIDES))
        whole = faster_rcnn.FasterRCNN(
            no_backbone,
            rpn_anchor_generator=anchors,
            box_roi_pool=MultiScaleRoIAlign(["0"], POOLED_SIDE, sampling_ratio=1),
            box_head=faster_rcnn.TwoMLPHead(width * POOLED_SIDE**2, hidden),
            box_predictor=faster_rcnn.FastRCNNPredictor(hidden, classes + BACKGROUND),
            box_batch_size_per_image=SAMPLED_PROPOSALS,
            box_positive_fraction=0.5,
            rpn_pre_nms_top_n_train=2 * PROPOSALS,
            rpn_post_nms_top_n_train=PROPOSALS,
        )
        self.rpn, self.roi_heads = whole.rpn, whole.roi_heads

    def losses(self, maps: Tensor, truths: list[Objects]) -> Tensor:
        losses = []
        with self._heads_training():
            for own, truth in zip(maps.split(1), truths, strict=True):
                images, side = canvas(own)
                targets = [{"boxes": truth.boxes * side, "labels": truth.classes + BACKGROUND}]
                levels = {str(index): each for index, each in enumerate(pyramid(own))}
                proposals, of_proposals = self.rpn(images, levels, targets)
                # Unpadded, since torchvision works the map's stride out from the images' size.
                _, of_boxes = self.roi_heads({"0": own}, proposals, images.image_sizes, targets)
                losses.append(torch.stack([*of_proposals.values(), *of_boxes.values()]).sum())
        return torch.stack(losses)

    def objects_in(self, maps: Tensor) -> Objects:
        heads, side, regions = self.roi_heads, canvas(maps)[1], self._proposals(maps)
        pooled = roi_align(maps, functional.pad(regions, [1, 0]), POOLED_SIDE, 1 / STRIDES[0], 1)
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        boxes = heads.box_coder.decode_single(offsets, regions).unflatten(1, (logits.shape[1], 4))
        scores = logits.softmax(dim=1)[:, BACKGROUND:]
        boxes = boxes[:, BACKGROUND:].clamp(0, side)
        is_kept = (scores > heads.score_thresh) & _has_area(boxes)
        rows, classes = is_kept.nonzero(as_tuple=True)
        boxes, scores = boxes[rows, classes], scores[rows, classes]
        kept = surest(boxes, scores, classes, side, heads.nms_thresh)
        return Objects(boxes[kept] / side, classes[kept], scores[kept])

    def _proposals(self, maps: Tensor) -> Tensor:
        """A crowded image gets more regions, so that no number of objects is too many."""
        levels, (images, side) = pyramid(maps), canvas(maps)
        [anchors], (logits, offsets) = (
            self.rpn.anchor_generator(images, levels),
            self.rpn.head(levels),
        )
        counts = [each.numel() for each in logits]
        logits, offsets = rpn.concat_box_prediction_layers(logits, offsets)
        boxes = self.rpn.box_coder.decode_single(offsets, anchors).clamp(0, side)
        scores, by_level = logits.flatten().sigmoid(), logits.flatten().split(counts)
        lowest = [each.topk(min(4 * PROPOSALS, len(each))).values[-1] for each in by_level]
        is_high = torch.cat([each >= low for each, low in zip(by_level, lowest, strict=True)])
        level = torch.cat([torch.full_like(each, at) for at, each in enumerate(by_level)])
        [rows] = ((is_high | (scores >= LIKELY)) & _has_area(boxes)).nonzero(as_tuple=True)
        rows = rows[surest(boxes[rows], scores[rows], level[rows], side, self.rpn.nms_thresh)]
        is_early = torch.ones_like(rows).cumsum(dim=0) <= PROPOSALS
        proposals: Tensor = boxes[rows[is_early | (scores[rows] >= LIKELY)]]
        return proposals

    def traced_heads(self, maps: Tensor) -> list[Tensor]:
        logits, offsets = self.rpn.head([maps])
        # The pooled map is never pruned, so the box head's input can be any tensor of its size.
        pooled = maps.new_zeros(2, self.roi_heads.box_head.fc6.in_features)
        return [*logits, *offsets, *self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))]

    def head_outputs(self) -> list[nn.Module]:
        proposer = self.rpn.head
        return [proposer.cls_logits, proposer.bbox_pred, *self.roi_heads.box_predictor.children()]

    @contextmanager
    def _heads_training(self) -> Iterator[None]:
        """The heads give a loss only in that mode, which changes none of their layers."""
        self.rpn.train()
        self.roi_heads.train()
        try:
            yield
        finally:
            self.rpn.train(self.training)
            self.roi_heads.train(self.training)


def _has_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).amin(dim=-1) >= 0.01


def build(parts: Parts, classes: int) -> Detector:
    """Build the network."""
    return FasterRcnn(parts, classes)
