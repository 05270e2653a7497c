"""One label for each point cloud."""

import torch

from fedwild.tasks.classes.task import Classification
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch


class PointClouds(Classification):
    """Classification, in which geometry acts on the points and not on the grid that holds them."""

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        points = batch.images.movedim(1, -1).flatten(1, 2)
        moved = torch.cat([warp.points(points[..., :2]), points[..., 2:]], dim=-1)
        return batch._replace(images=moved.unflatten(1, batch.images.shape[2:]).movedim(-1, 1))
