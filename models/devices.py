"""Copies to a GPU that do not make the host wait for it."""

import torch
from torch import Tensor


def to_device(tensor: Tensor, target: torch.device | Tensor) -> Tensor:
    """Return `tensor.to(target)`, by way of pinned memory if that is a copy to a GPU.

    A plain copy waits for all the work that the GPU has queued.
    """
    device = target.device if isinstance(target, Tensor) else target
    if device.type == "cuda" and tensor.is_cpu:
        pinned = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return pinned.to(target, non_blocking=True)
    return tensor.to(target)
