"""Faster R-CNN (Ren et al., 2015): torchvision's proposal network and box heads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torchvision.models.detection import faster_rcnn, rpn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from models.detector import STRIDES, Detector, Objects, canvas, pyramid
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


class Proposer(rpn.RegionProposalNetwork):
    """Proposes more regions in a crowded image, so that no number of objects is too many."""

    def __init__(self, anchors: AnchorGenerator, head: nn.Module) -> None:
        super().__init__(
            anchors,
            head,
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={},
            post_nms_top_n={},
            nms_thresh=0.7,
        )
        self._likely = 0

    def pre_nms_top_n(self) -> int:
        return 2 * PROPOSALS if self.training else max(4 * PROPOSALS, self._likely)

    def post_nms_top_n(self) -> int:
        return PROPOSALS if self.training else sys.maxsize

    def filter_proposals(
        self, boxes: Tensor, logits: Tensor, sizes: list[tuple[int, int]], anchors: list[int]
    ) -> tuple[list[Tensor], list[Tensor]]:
        kept, scores = [], []
        for own, own_logits, size in zip(boxes, logits.view(len(boxes), -1), sizes, strict=True):
            self._likely = int((own_logits.sigmoid() >= LIKELY).sum())
            [found], [ranked] = super().filter_proposals(own[None], own_logits, [size], anchors)
            count = max(PROPOSALS, int((ranked >= LIKELY).sum()))
            kept.append(found[:count])
            scores.append(ranked[:count])
        return kept, scores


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
            box_detections_per_img=sys.maxsize,
        )
        self.rpn, self.roi_heads = Proposer(anchors, whole.rpn.head), whole.roi_heads

    def losses(self, maps: Tensor, truths: list[Objects]) -> Tensor:
        losses = []
        with self._heads_training(True):
            for own, truth in zip(maps.split(1), truths, strict=True):
                target = {"boxes": truth.boxes, "labels": truth.classes + BACKGROUND}
                losses.append(sum(self._run(own, target)[1].values()))
        return torch.stack(losses)  # type: ignore[arg-type]

    def detect(self, maps: Tensor) -> list[Objects]:
        with self._heads_training(False):
            found, side = self._run(maps)[0], canvas(maps)[1]
        return [
            Objects(each["boxes"] / side, each["labels"] - BACKGROUND, each["scores"])
            for each in found
        ]

    def traced_heads(self, maps: Tensor) -> list[Tensor]:
        logits, offsets = self.rpn.head([maps])
        # The pooled map is never pruned, so the box head's input can be any tensor of its size.
        pooled = maps.new_zeros(2, self.roi_heads.box_head.fc6.in_features)
        return [*logits, *offsets, *self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))]

    def head_outputs(self) -> list[nn.Module]:
        proposer = self.rpn.head
        return [proposer.cls_logits, proposer.bbox_pred, *self.roi_heads.box_predictor.children()]

    def _run(
        self, maps: Tensor, target: dict[str, Tensor] | None = None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        images, side = canvas(maps)
        levels = {str(index): each for index, each in enumerate(pyramid(maps))}
        targets = target and [target | {"boxes": target["boxes"] * side}]
        proposals, proposal_losses = self.rpn(images, levels, targets)
        # Unpadded, since torchvision works the map's stride out from the images' size.
        found, box_losses = self.roi_heads({"0": maps}, proposals, images.image_sizes, targets)
        return found, proposal_losses | box_losses

    @contextmanager
    def _heads_training(self, mode: bool) -> Iterator[None]:
        """The heads give a loss or detections by their mode, which changes none of their layers."""
        self.rpn.train(mode)
        self.roi_heads.train(mode)
        try:
            yield
        finally:
            self.rpn.train(self.training)
            self.roi_heads.train(self.training)


def build(parts: Parts, classes: int) -> Detector:
    """Build the network."""
    return FasterRcnn(parts, classes)
