"""The boxes that a dense head's outputs are relative to."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from tightbox.nn.boxes import around
from tightbox.nn.grid import Grid
from tightbox.nn.tracing import is_tracing


@dataclass(frozen=True)
class Anchors:
    """Each cell has one box for every ratio (height over width) and size (in strides), in that order."""

    sizes: tuple[float, ...]
    ratios: tuple[float, ...] = (1.0,)
    centered: bool = False  # on the cell's centre; anchors proper sit on its top-left corner

    @property
    def per_cell(self) -> int:
        return len(self.sizes) * len(self.ratios)

    def __call__(self, grid: Grid) -> Tensor:
        """The [N * per_cell, 4] boxes, which are shared between calls and must not be changed."""
        return _boxes.__wrapped__(self, grid) if is_tracing() else _boxes(self, grid)

    def usable(self, grid: Grid, sizes: Tensor) -> Tensor:
        """Mark, as [B, N * per_cell], the anchors on the canvas that each image would have if it were alone."""
        return grid.within((sizes + 31) // 32 * 32).repeat_interleave(self.per_cell, 1)


@lru_cache(maxsize=16)  # grids are cached too, so equal ones hold the same tensors
@torch.inference_mode(False)
def _boxes(anchors: Anchors, grid: Grid) -> Tensor:
    shapes = [(size / ratio**0.5, size * ratio**0.5) for ratio in anchors.ratios for size in anchors.sizes]
    points = grid.centers if anchors.centered else grid.centers - grid.strides / 2
    return around(points[:, None], grid.strides[:, None] * torch.tensor(shapes, device=points.device)).flatten(0, 1)


RETINA_ANCHORS = Anchors((4.0, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3)), (0.5, 1.0, 2.0))
PROPOSAL_ANCHORS = Anchors((8.0,), (0.5, 1.0, 2.0))
