"""Trains 3 x 3 convolutions on a CPU with a quarter of the products (Lavin and Gray, 2016).

A map is cut into tiles of 4 x 4 outputs. In another basis, of 36 points, a tile's convolution is
one product of channels at each point. The result is the same, to about five digits.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

TILE, POINTS = 4, 36
LANES = 8
"""Channels are computed this many at a time. Pruning leaves counts in between."""
# The paper's B^T, A^T and G for F(4, 3), which act on one axis.
INPUT_BASIS = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
OUTPUT_BASIS = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
FILTER_BASIS_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))

CHUNK_PIXELS = 2**13
"""Images are taken this many pixels at a time, which bounds the memory. Larger maps stay direct."""
MOST_PAIRS = 2**17
"""Of input and output channels. With more, the transformed filters outgrow the caches."""
# Fitted to timings, in units of the direct method's time for one pixel and pair of channels.
PRODUCT_COST, TILE_COST, FILTER_COST = 4, 224, 100


def use_winograd(model: nn.Module) -> None:
    """Make the model's plain 3 x 3 convolutions train this way wherever that is faster."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _is_plain(layer):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    """Outside training it is its parent, since most of the gain is in the backward pass."""

    def forward(self, maps: Tensor) -> Tensor:
        is_exact = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        learns = torch.is_grad_enabled() and self.weight.requires_grad
        is_batch = maps.ndim == 4 and maps.is_cpu
        if not (learns and is_exact and is_batch and _pays(maps.shape, len(self.weight))):
            return super().forward(maps)
        answer = convolve(_in_lanes(maps), _in_lanes(self.weight))
        return answer if self.bias is None else answer + self.bias[:, None, None]


class _Convolution(torch.autograd.Function):
    """The inputs' points are larger than the inputs, so the backward pass makes them again."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        (inputs, outputs), filters = _bases(*maps.shape[2:]), _filters(weight)
        ctx.save_for_backward(maps, weight, filters)
        return _joined([outputs.maps(inputs.points(each), filters.mT) for each in _chunks(maps)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, weight, filters = ctx.saved_tensors
        if torch.is_grad_enabled():  # For second derivatives, which the sparse sums do not have.
            return (
                conv2d_input(maps.shape, weight, gradient, padding=1),
                conv2d_weight(maps, weight.shape, gradient, padding=1),
            )
        inputs, outputs = _bases(*maps.shape[2:])
        of_filters, of_maps = torch.empty_like(filters), list[Tensor]()
        for own, own_gradient in zip(_chunks(maps), _chunks(gradient), strict=True):
            at_points = outputs.points(own_gradient)
            of_filters.baddbmm_(at_points.mT, inputs.points(own), beta=1 if of_maps else 0)
            of_maps.append(inputs.maps(at_points, filters))
        of_taps = (_filter_basis().T @ of_filters.flatten(1)).view(3, 3, *weight.shape[:2])
        return _joined(of_maps), of_taps.permute(2, 3, 0, 1)


convolve: Callable[[Tensor, Tensor], Tensor] = _Convolution.apply
"""As `conv2d` with a padding of 1."""


class _SparseMatrix(NamedTuple):
    """Compressed rows, for a chunk of images. Fewer images use its first rows."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def times(self, dense: Tensor, rows: int) -> Tensor:
        # Several times faster than `sparse.mm`, or than gathering tiles for a dense product.
        starts = self.starts[: rows + 1]
        end = int(starts[-1])
        return functional.embedding_bag(
            self.columns[:end],
            dense.detach(),
            starts,
            mode="sum",
            per_sample_weights=self.values[:end],
            include_last_offset=True,
        )


class _Basis(NamedTuple):
    """A linear map from a map's pixels to its tiles' points, and its transpose."""

    height: int
    width: int
    to_points: _SparseMatrix
    to_pixels: _SparseMatrix

    def points(self, maps: Tensor) -> Tensor:
        """Return a matrix of tiles by channels for each point."""
        count, channels = maps.shape[:2]
        pixels = maps.permute(0, 2, 3, 1).contiguous().view(-1, channels)
        points = self.to_points.times(pixels, count * _tiles(self.height, self.width) * POINTS)
        return points.view(-1, POINTS, channels).transpose(0, 1)

    def maps(self, points: Tensor, filters: Tensor) -> Tensor:
        """Multiply at each point, and return the channels-last maps of the products."""
        tiles, channels = points.shape[1], filters.shape[2]
        products = points.new_empty(tiles, POINTS, channels)
        torch.bmm(points, filters, out=products.transpose(0, 1))
        count = tiles // _tiles(self.height, self.width)
        pixels = self.to_pixels.times(products.flatten(0, 1), count * self.height * self.width)
        return pixels.view(count, self.height, self.width, channels).permute(0, 3, 1, 2)


def _is_plain(layer: nn.Conv2d) -> bool:
    form = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    is_dense = layer.groups == 1 and layer.padding_mode == "zeros"
    return is_dense and form == ((3, 3), (1, 1), (1, 1), (1, 1))


def _in_lanes(values: Tensor) -> Tensor:
    """Add input channels of zeros, which saves more time than it takes."""
    missing = -values.shape[1] % LANES
    return functional.pad(values, (0, 0, 0, 0, 0, missing)) if missing else values


def _pays(shape: torch.Size, outputs: int) -> bool:
    count, inputs, height, width = shape
    inputs, outputs = (each + -each % LANES for each in (inputs, outputs))
    pairs, tiles = inputs * outputs, count * _tiles(height, width)
    # Wider vectors speed up the direct method, but not the transforms, nor MKL's products on AMD.
    is_suited = torch.backends.cpu.get_cpu_capability() == "AVX2"
    if not is_suited or height * width > CHUNK_PIXELS or pairs > MOST_PAIRS:
        return False
    transforms = TILE_COST * tiles * (inputs + outputs) + FILTER_COST * pairs
    return PRODUCT_COST * tiles * pairs + transforms < count * height * width * pairs


def _tiles(height: int, width: int) -> int:
    return -(-height // TILE) * -(-width // TILE)


def _chunks(maps: Tensor) -> tuple[Tensor, ...]:
    return maps.split(_images_in_chunk(*maps.shape[2:]))


def _images_in_chunk(height: int, width: int) -> int:
    return CHUNK_PIXELS // (height * width)


def _joined(chunks: list[Tensor]) -> Tensor:
    # Detached, since a function's output cannot be changed in place while it is a view.
    return chunks[0].detach() if len(chunks) == 1 else torch.cat(chunks)


def _filters(weight: Tensor) -> Tensor:
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (_filter_basis() @ taps).view(POINTS, *weight.shape[:2])


@lru_cache(maxsize=1)
def _filter_basis() -> Tensor:
    line = torch.tensor(FILTER_BASIS_24THS)
    return torch.kron(line, line) / 24**2


@lru_cache(maxsize=16)
def _bases(height: int, width: int) -> tuple[_Basis, _Basis]:
    """A tile's inputs begin a pixel before its outputs."""
    inputs, outputs = torch.tensor(INPUT_BASIS), torch.tensor(OUTPUT_BASIS).T
    return _basis(inputs, -1, height, width), _basis(outputs, 0, height, width)


def _basis(line: Tensor, offset: int, height: int, width: int) -> _Basis:
    """Pixels beyond the edge are left out, which pads the inputs and crops the outputs."""
    square = torch.kron(line.contiguous(), line.contiguous()).view(POINTS, line.shape[1], -1)
    point, down, across = square.nonzero().T
    corners = torch.cartesian_prod(*(torch.arange(0, side, TILE) for side in (height, width)))
    y, x = corners[:, :1] + down + offset, corners[:, 1:] + across + offset
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    points = (torch.arange(len(corners))[:, None] * POINTS + point)[inside]
    pixels, values = (y * width + x)[inside], square[point, down, across].expand_as(y)[inside]
    shape, images = (len(corners) * POINTS, height * width), _images_in_chunk(height, width)
    to_points = _repeated(points, pixels, values, shape, images)
    return _Basis(height, width, to_points, _repeated(pixels, points, values, shape[::-1], images))


def _repeated(
    rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...], times: int
) -> _SparseMatrix:
    """Return the block-diagonal matrix of one image's entries."""
    order = rows.argsort(stable=True)
    ends = rows.bincount(minlength=shape[0]).repeat(times).cumsum(0)
    columns = (torch.arange(times)[:, None] * shape[1] + columns[order]).flatten()
    starts = functional.pad(ends, (1, 0))
    return _SparseMatrix(columns.int(), starts.int(), values[order].float().repeat(times))
