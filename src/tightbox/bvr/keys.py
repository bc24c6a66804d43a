"""Choosing the few points that every query attends to (RelationNet++ 3.2, key selection)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tightbox.bvr.points import Points
from tightbox.nn.grid import Grid
from tightbox.nn.tracing import at_most

# Scaled down, not zeroed: a small image has fewer peaks than keys, and each device breaks ties its own way.
DEMOTION = 1e-12


class Keys(NamedTuple):
    """The best points of each type, best first."""

    cells: Tensor  # [B, T, K], indices into the grid
    scores: Tensor  # [B, T, K]
    xy: Tensor  # [B, T, K, 2] in pixels; gradients reach the point head through it


def select_keys(points: Points, grid: Grid, usable: Tensor, count: int, per_level: int | None = None) -> Keys:
    """Keep the `count` best local peaks among the [B, N] usable cells, at most `per_level` from any level."""
    images, types, _, classes = points.logits.shape
    chances = points.logits.detach().sigmoid() * torch.where(usable, 1.0, DEMOTION**2)[:, None, :, None]
    scores, indices, start = [], [], 0
    for level, (rows, columns) in zip(chances.split(grid.counts, 2), grid.shapes, strict=True):
        maps = level.transpose(1, 2).reshape(images, rows, columns, types * classes).permute(0, 3, 1, 2)
        peaks = torch.where(functional.max_pool2d(maps, 3, stride=1, padding=1) == maps, maps, maps * DEMOTION)
        peaks = peaks.reshape(images, types, classes * rows * columns)
        score, index = peaks.topk(at_most(per_level or count, rows * columns))
        scores.append(score)
        indices.append(index % (rows * columns) + start)
        start = start + rows * columns
    candidates = torch.cat(scores, -1)
    score, best = candidates.topk(at_most(count, candidates.shape[-1]))
    cells = torch.cat(indices, -1).gather(-1, best)
    offsets = points.offsets.gather(2, cells[..., None].expand(-1, -1, -1, 2))
    return Keys(cells, score, grid.centers[cells] + offsets * grid.strides[cells])
