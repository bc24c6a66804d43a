"""The cells of a feature pyramid, flattened by level, row and column."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from tightbox.nn.tracing import is_tracing


class Grid(NamedTuple):
    shapes: tuple[tuple[int, int], ...]  # each level's rows and columns
    centers: Tensor  # [N, 2] as (x, y) pixels
    strides: Tensor  # [N, 1]
    last: Tensor  # [N, 2], the centre of the last cell on this cell's level

    @property
    def counts(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    def within(self, sizes: Tensor) -> Tensor:
        """Mark, as [B, N], the cells that hold some of their image and not only padding."""
        x, y = (self.centers - self.strides / 2).unbind(-1)
        return (y < sizes[:, :1]) & (x < sizes[:, 1:])

    def neighbors(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The [..., 9] cells in the 3x3 window of each of [...] cells, by row and column, and which of them exist."""
        steps = torch.arange(-1, 2, device=cells.device)
        moves = torch.stack([steps.tile(3), steps.repeat_interleave(3)], -1)
        strides, last = self.strides[cells], self.last[cells]
        points = self.centers[cells][..., None, :] + moves * strides[..., None]
        exists = ((points > 0) & (points <= last[..., None, :])).all(-1)
        columns = (last[..., :1] / strides + 0.5).long()
        return cells[..., None] + (moves[:, 0] + moves[:, 1] * columns) * exists, exists

    def unflatten(self, rows: Tensor) -> list[Tensor]:
        """Split [B, N, C] into one [B, C, h, w] map a level."""
        levels = zip(rows.split(self.counts, 1), self.shapes, strict=True)
        return [level.unflatten(1, shape).permute(0, 3, 1, 2) for level, shape in levels]


def grid_of(levels: Sequence[Tensor], strides: Sequence[int]) -> Grid:
    shapes = tuple((level.shape[-2], level.shape[-1]) for level in levels)
    return (_grid.__wrapped__ if is_tracing() else _grid)(shapes, tuple(strides), levels[0].device)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # a grid made during validation is reused by training
def _grid(shapes: tuple[tuple[int, int], ...], strides: tuple[int, ...], device: torch.device) -> Grid:
    cells = []
    for (rows, columns), stride in zip(shapes, strides, strict=True):
        x, y = (torch.arange(columns) + 0.5) * stride, (torch.arange(rows)[:, None] + 0.5) * stride
        planes = (x, y, torch.tensor(float(stride)), x[-1], y[-1])
        cells.append(torch.stack([plane.expand(rows, columns) for plane in planes]).reshape(5, -1))
    centers, cell_strides, last = (part.T.contiguous() for part in torch.cat(cells, 1).to(device).split([2, 1, 2]))
    return Grid(shapes, centers, cell_strides, last)


def flatten_levels(levels: Sequence[Tensor]) -> Tensor:
    """Join [B, C, h, w] maps into [B, N, C], in the grid's order."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
