"""Losses that compare a model's answers with another view's, or another model's."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional


def divergences(student: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    """Return each row's KL divergence from the teacher, scaled to keep gradients' size."""
    said, wanted = ((each / temperature).log_softmax(dim=1) for each in (student, teacher))
    terms = functional.kl_div(said, wanted, reduction="none", log_target=True)
    return temperature**2 * terms.sum(dim=1)


Module = TypeVar("Module", bound=nn.Module)


def contrastive_loss(points: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., 2020), by each point's group.

    Where a group is the two views of one image, it is SimCLR's.
    """
    points = functional.normalize(points, dim=1)
    is_self = torch.eye(len(points), dtype=torch.bool, device=points.device)
    logs = (points @ points.T / temperature).masked_fill(is_self, -torch.inf).log_softmax(dim=1)
    is_partner = (groups[:, None] == groups) & ~is_self
    return -(
        logs.masked_fill(~is_partner, 0).sum(dim=1) / is_partner.sum(dim=1).clamp_min(1)
    ).mean()


def follower_of(model: Module) -> Module:
    """Return a copy that no gradient reaches."""
    return copy.deepcopy(model).requires_grad_(False)


@torch.no_grad()
def follow(follower: nn.Module, leader: nn.Module, momentum: float) -> None:
    """Move the follower's parameters toward the leader's: an exponential moving average."""
    for own, other in zip(follower.parameters(), leader.parameters(), strict=True):
        own.lerp_(other, 1 - momentum)
