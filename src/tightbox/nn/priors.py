"""The boxes that a dense head's outputs are relative to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tightbox.nn.boxes import around
from tightbox.nn.grid import Grid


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
        """The [N * per_cell, 4] boxes."""
        shapes = [(size / ratio**0.5, size * ratio**0.5) for ratio in self.ratios for size in self.sizes]
        points = grid.centers if self.centered else grid.centers - grid.strides / 2
        return around(points[:, None], grid.strides[:, None] * torch.tensor(shapes, device=points.device)).flatten(0, 1)

    def usable(self, grid: Grid, sizes: Tensor) -> Tensor:
        """Mark, as [B, N * per_cell], the anchors on the canvas that each image would have if it were alone."""
        return grid.within((sizes + 31) // 32 * 32).repeat_interleave(self.per_cell, 1)


RETINA_ANCHORS = Anchors((4.0, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3)), (0.5, 1.0, 2.0))
PROPOSAL_ANCHORS = Anchors((8.0,), (0.5, 1.0, 2.0))
