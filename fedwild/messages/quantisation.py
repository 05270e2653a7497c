"""Tensors in 8 bits, with a scale for each filter. Vectors are few, and stay as they are."""

import torch

from fedwild.messages.wire import Channel

SCALE = ":scale"
LARGEST = 127


def quantised(tensors: Channel) -> Channel:
    """Return each matrix or kernel rounded to the nearest of 255 even steps."""
    packed = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.ndim > 1:
            peaks = tensor.abs().amax(dim=tuple(range(1, tensor.ndim)), keepdim=True)
            scales = (peaks / LARGEST).clamp_min(torch.finfo(tensor.dtype).tiny)
            packed |= {name: (tensor / scales).round().to(torch.int8), name + SCALE: scales}
    return packed


def restored(packed: Channel) -> Channel:
    """Return the tensors that `quantised` stands for."""
    return {
        name: tensor * packed[name + SCALE] if name + SCALE in packed else tensor
        for name, tensor in packed.items()
        if not name.endswith(SCALE)
    }


def is_quantised(name: str, packed: Channel) -> bool:
    """Say whether a tensor travels in 8 bits."""
    return name + SCALE in packed
