"""3x3 convolutions on a CPU by Winograd's short cut, with gradients.

Both changes of basis are short weighted sums of whole cells, which `embedding_bag` does in one pass, with the padding
and the layout in its indices.
"""

import platform
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.winograd_bases import FROM_FILTER, FROM_INPUT, TO_OUTPUT

TILE, SPAN = 4, 6
COMPONENTS = SPAN * SPAN
TILES_AT_ONCE = 256  # enough to keep the products efficient, and few enough to stay in the cache
# Under these sizes, the changes of basis cost more than they save.
LEAST_INPUTS, LEAST_OUTPUTS, LEAST_TILES, LEAST_TILES_IN_TRAINING = 64, 48, 24, 100
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")  # elsewhere torch has no fast kernel for the sums

_FROM_OUTPUT = tuple(zip(*TO_OUTPUT, strict=True))
_EVERYWHERE = SPAN + 1  # the component that every output takes once, so it can carry the bias

Basis = tuple[tuple[int, ...], ...]


class _Sums(NamedTuple):
    """Each output row is a weighted sum of input rows."""

    rows: Tensor
    weights: Tensor
    starts: Tensor

    def __call__(self, cells: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.rows,
            cells.reshape(-1, cells.shape[-1]),
            self.starts,
            mode="sum",
            per_sample_weights=self.weights,
            include_last_offset=True,
        )


def _sums(rows: Tensor, weights: Tensor) -> _Sums:
    """From [..., taps, taps] tables."""
    starts = torch.arange(0, rows.numel() + 1, rows.shape[-1] ** 2, dtype=torch.int32)
    return _Sums(rows.flatten(), weights.expand_as(rows).flatten(), starts)


def _taps(basis: Basis) -> tuple[Tensor, Tensor]:
    """The columns and values of each row's entries other than zero, padded to the longest."""
    matrix = torch.tensor(basis, dtype=torch.float32)
    columns = (matrix == 0).int().argsort(stable=True)[:, : int(matrix.count_nonzero(1).max())]
    return columns.int(), matrix.gather(1, columns)


def _tiles(length: int) -> int:
    return -(-length // TILE)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _into_tiles(basis: Basis, shape: tuple[int, ...], top: int, left: int, height: int) -> _Sums:
    """From [images, rows, columns] cells to [tiles, 36]. The tiles start at (top, left) and cover `height` rows."""
    images, rows, columns = shape
    steps, values = _taps(basis)

    def axis(first: int, covered: int, length: int) -> tuple[Tensor, Tensor]:
        places = torch.arange(_tiles(covered), dtype=torch.int32)[:, None, None] * TILE + steps + first
        return places.clamp(0, length - 1), values * ((places >= 0) & (places < length))

    (y, down), (x, across) = axis(top, height, rows), axis(left, columns, columns)
    cells = y[:, None, :, None, :, None] * columns + x[:, None, :, None, :]
    origins = torch.arange(images, dtype=torch.int32) * (rows * columns)
    weights = down[:, None, :, None, :, None] * across[:, None, :, None, :]
    return _sums(origins.view(-1, *[1] * cells.ndim) + cells, weights)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _out_of_tiles(shape: tuple[int, ...]) -> _Sums:
    """From [36, tiles] to [images, rows, columns] cells."""
    images, rows, columns = shape
    steps, values = _taps(TO_OUTPUT)
    y, x = torch.arange(rows, dtype=torch.int32), torch.arange(columns, dtype=torch.int32)
    each = _tiles(rows) * _tiles(columns)
    down = steps[y % TILE] * (SPAN * images * each) + (y // TILE * _tiles(columns))[:, None]
    across = steps[x % TILE] * (images * each) + (x // TILE)[:, None]
    origins = torch.arange(images, dtype=torch.int32).view(-1, 1, 1, 1, 1) * each
    weights = values[y % TILE][:, None, :, None] * values[x % TILE][:, None]
    return _sums(origins + (down[:, None, :, None] + across[:, None]), weights)


def _strips(cells: Tensor) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Cut [B, H, W, C] into groups of images or bands of rows. Yields their places and [36, tiles, C] components."""
    images, rows, columns, _ = cells.shape
    most = TILES_AT_ONCE * max(1, torch.get_num_threads() // 2)
    each = _tiles(rows) * _tiles(columns)
    together, bands = max(1, most // each), max(1, round(each / most))
    height = -(-_tiles(rows) // bands) * TILE
    for image in range(0, images, together):
        for top in range(0, rows, height):
            group, above = slice(image, image + together), min(top, 1)
            read = cells[group, top - above : top + height + 1]
            sums = _into_tiles(FROM_INPUT, read.shape[:3], above - 1, -1, min(height, rows - top))
            yield (group, slice(top, top + height)), _by_component(sums(read))


def _by_component(rows: Tensor) -> Tensor:
    return rows.unflatten(0, (-1, COMPONENTS)).transpose(0, 1)


def _filter_basis() -> Tensor:
    matrix = torch.tensor(FROM_FILTER, dtype=torch.float32)
    return torch.kron(matrix, matrix)


def transform_filters(weight: Tensor) -> Tensor:
    """Map [outputs, inputs, 3, 3] weights to the [36, inputs, outputs] that `convolve` takes."""
    return (_filter_basis() @ weight.permute(2, 3, 1, 0).reshape(9, -1)).unflatten(1, weight.shape[1::-1])


def convolve(features: Tensor, filters: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Convolve float32 [B, C, H, W] maps, with stride and padding 1. The result is channels-last, with no gradient."""
    cells = features.detach().permute(0, 2, 3, 1).contiguous()
    result = cells.new_empty(*cells.shape[:3], filters.shape[-1])
    for place, components in _strips(cells):
        products = torch.bmm(components, filters)
        if bias is not None:
            products[_EVERYWHERE] += bias
        part = result[place]
        torch.clamp(_out_of_tiles(part.shape[:3])(products).view_as(part), min=0 if relu else -torch.inf, out=part)
    return result.permute(0, 3, 1, 2)


def _weight_gradient(features: Tensor, gradient: Tensor) -> Tensor:
    cells, wanted = (maps.permute(0, 2, 3, 1).contiguous() for maps in (features, gradient))
    total = cells.new_zeros(COMPONENTS, wanted.shape[-1], cells.shape[-1])
    for place, components in _strips(cells):
        part = wanted[place]
        total.baddbmm_(
            _by_component(_into_tiles(_FROM_OUTPUT, part.shape[:3], 0, 0, part.shape[1])(part)).mT, components
        )
    taps = (_filter_basis().T @ total.flatten(1)).view(3, 3, *total.shape[1:])
    return taps.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def suits(conv: nn.Conv2d) -> bool:
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    is_wide = conv.in_channels >= LEAST_INPUTS and conv.out_channels >= LEAST_OUTPUTS
    return IS_X86 and is_wide and geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")


def pays(conv: nn.Conv2d, features: Tensor, least_tiles: int = LEAST_TILES) -> bool:
    if not (features.is_cpu and features.dtype == torch.float32 and suits(conv)):
        return False
    if torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    images, _, rows, columns = features.shape
    return min(rows, columns) >= TILE and images * _tiles(rows) * _tiles(columns) >= least_tiles


class WinogradConv(nn.Conv2d):
    """For training: the same weights and gradients, by the short cut wherever it pays."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if pays(self, input, LEAST_TILES_IN_TRAINING):
            return _Winograd.apply(input, weight, bias)
        return super()._conv_forward(input, weight, bias)


def use_winograd_in_training(network: nn.Module) -> None:
    for conv in network.modules():
        if type(conv) is nn.Conv2d and suits(conv):
            conv.__class__ = WinogradConv


class _Winograd(torch.autograd.Function):
    """`convolve` with gradients, which take the same short cut."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(features, weight)
        return convolve(features, transform_filters(weight), bias).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return (
            convolve(gradient, transform_filters(weight.flip(2, 3).transpose(0, 1))) if wanted[0] else None,
            _weight_gradient(features, gradient) if wanted[1] else None,
            gradient.sum((0, 2, 3)) if wanted[2] else None,
        )
