"""Pooling the features of boxes from a pyramid (RoIAlign, half-pixel aligned, with adaptive sampling)."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from tightbox.nn.boxes import area
from tightbox.nn.grid import flatten_levels
from tightbox.nn.selection import counting_is_free

FINEST_SIDE = 56  # pixels; boxes of up to twice this are pooled from the finest level


class RegionPool:
    """One batch's pyramid, from which each box is pooled at the level that suits its size."""

    def __init__(self, levels: Sequence[Tensor], strides: Sequence[int], size: int) -> None:
        self.levels, self.strides, self.size = [level.float() for level in levels], strides, size

    def __call__(self, boxes: Tensor) -> Tensor:
        """Map [B, R, 4] boxes to [B, R, C, size, size]."""
        images, count, _ = boxes.shape
        owners, flat = torch.arange(images, device=boxes.device).repeat_interleave(count), boxes.flatten(0, 1)
        suited = (area(flat).clamp(min=0).sqrt() / FINEST_SIDE + 1e-6).log2().floor().nan_to_num()
        pool = self._by_sums if counting_is_free(boxes) else self._by_operator
        return pool(flat, owners, suited.clamp(0, len(self.strides) - 1).long()).unflatten(0, (images, count))

    def _by_operator(self, boxes: Tensor, owners: Tensor, suited: Tensor) -> Tensor:
        if boxes.is_cuda:
            return self._from_every_level(boxes, owners, suited)
        rows = torch.cat([owners[:, None], boxes], 1)
        chosen = [torch.nonzero(suited == index)[:, 0] for index in range(len(self.strides))]
        parts = [
            roi_align(level, rows[some], self.size, 1 / stride, aligned=True)
            for level, stride, some in zip(self.levels, self.strides, chosen, strict=True)
        ]
        return torch.cat(parts).index_select(0, torch.cat(chosen).argsort())

    def _from_every_level(self, boxes: Tensor, owners: Tensor, suited: Tensor) -> Tensor:
        """Sorting boxes by level would stall a GPU. On levels that do not suit it, a box is empty and pools zero."""
        parts = []
        for index, (level, stride) in enumerate(zip(self.levels, self.strides, strict=True)):
            rows = torch.cat([owners[:, None], boxes * (suited == index)[:, None]], 1)
            parts.append(roi_align(level, rows, self.size, 1 / stride, aligned=True))
        return sum(parts[1:], parts[0])

    @cached_property
    def _cells(self) -> Tensor:
        return flatten_levels(self.levels)

    def _by_sums(self, boxes: Tensor, owners: Tensor, suited: Tensor) -> Tensor:
        """Each bin as a weighted sum of whole cells. torchvision's CPU operator goes channel by channel instead."""
        size, device = self.size, boxes.device
        shapes = torch.tensor([level.shape[:1:-1] for level in self.levels], device=device)  # columns, rows
        origins = owners * self._cells.shape[1] + (shapes.prod(1).cumsum(0) - shapes.prod(1))[suited]
        strides = torch.tensor(self.strides, device=device)[suited, None]
        first, weights, taps = _axis_taps(boxes.nan_to_num() / strides - 0.5, shapes[suited], size)

        # Every bin of a box reads the same pattern of cells, which differs in size from box to box.
        counts = taps.prod(1)
        box = torch.repeat_interleave(counts)
        starts = counts.cumsum(0) - counts
        step = torch.arange(len(box), device=device) - starts[box]
        x, y, (columns, rows) = step % taps[box, 0], step // taps[box, 0], shapes[suited[box]].T
        across = torch.minimum(first[box, 0].T + x, columns - 1)  # [size, all taps]
        down = torch.minimum(first[box, 1].T + y, rows - 1) * columns + origins[box]
        shares = weights[box, 1, :, y].T.contiguous()[:, None] * weights[box, 0, :, x].T.contiguous()
        cells = down.contiguous()[:, None] + across.contiguous()
        offsets = torch.arange(size * size, device=device)[:, None] * len(box) + starts
        bins = functional.embedding_bag(
            cells.flatten(),
            self._cells.flatten(0, 1),
            offsets.flatten(),
            mode="sum",
            per_sample_weights=shares.flatten(),
        )
        return bins.unflatten(0, (size, size, len(boxes))).permute(2, 3, 0, 1)


def _axis_taps(boxes: Tensor, shapes: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Bilinear sampling separates by axis. For [R, 4] boxes, in cells of maps with [R, 2] columns and rows, returns
    each bin's [R, 2, size] first cell, the [R, 2, size, T] weights from there on, and how many of them [R, 2] count.
    """
    start, length = boxes[:, :2, None, None], (boxes[:, 2:] - boxes[:, :2])[..., None, None] / size
    limit = shapes[..., None, None]
    samples = torch.minimum(length.ceil().clamp(min=0), 4 * limit)  # the cap binds only for a diverged box
    steps = torch.arange(max(1, int(samples.max())), device=boxes.device)
    bins = torch.arange(size, device=boxes.device)[:, None]
    points = start + (bins + (steps + 0.5) / samples.clamp(min=1)) * length
    share = ((steps < samples) & (points >= -1) & (points <= limit)) / samples.clamp(min=1)
    points = torch.minimum(points.clamp(min=0), limit - 1)
    cells = points.long()
    near, beyond = (cells - cells[..., :1]).clamp(0, len(steps) - 1), points - cells
    weights = functional.pad(torch.zeros_like(points), (0, 1))
    weights.scatter_add_(-1, near, share * (1 - beyond)).scatter_add_(-1, near + 1, share * beyond)
    return cells[..., 0], weights, samples[..., 0, 0].long() + 1
