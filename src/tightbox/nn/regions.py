"""Pooling the features of boxes from a pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import roi_align

from tightbox.nn.boxes import area

FINEST_SIDE = 56  # pixels; boxes of up to twice this are pooled from the finest level


def pool_regions(levels: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, size: int) -> Tensor:
    """RoIAlign [B, R, 4] boxes, each from the level that suits its size, to [B, R, C, size, size]."""
    images, count, _ = boxes.shape
    owners = torch.arange(images, device=boxes.device, dtype=boxes.dtype).repeat_interleave(count)
    flat = boxes.flatten(0, 1)
    rows = torch.cat([owners[:, None], flat], 1)
    suited = (area(flat).clamp(min=0).sqrt() / FINEST_SIDE + 1e-6).log2().floor().clamp(0, len(strides) - 1)
    chosen = [torch.nonzero(suited == index)[:, 0] for index in range(len(strides))]
    parts = [
        roi_align(level.float(), rows[some], size, 1 / stride, aligned=True)
        for level, stride, some in zip(levels, strides, chosen, strict=True)
    ]
    return torch.cat(parts).index_select(0, torch.cat(chosen).argsort()).unflatten(0, (images, count))
