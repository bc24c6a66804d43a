"""What keeps a network's sizes variable when it is traced for export.

While tracing, `tensor.shape[i]` is itself a tensor, and arithmetic on it is recorded. `len`, `int`, `min`, `max`
and `if` are not: they would fix the export to its example's batch, canvas or threshold.
"""

from typing import cast

import torch
from torch import Tensor

NEARLY = 0.999  # room for rounding


def at_most(count: int, size: int) -> int:
    """`min`, for a size that is read from a shape."""
    return cast(int, size.clamp(max=count)) if isinstance(size, Tensor) else min(count, size)


def lowest_useful_score(floor: float, threshold: float) -> float:
    """Rescoring only lowers a score, so a candidate up to this one needs no more work."""
    nearly = threshold * NEARLY
    return cast(float, nearly.clamp(min=floor)) if isinstance(nearly, Tensor) else max(floor, nearly)


def top_marked(values: Tensor) -> tuple[Tensor, Tensor]:
    """`topk` of [B, N] values, for as many as an image has above zero. At least one: runtimes fail on empty batches."""
    return values.topk(cast(int, (values > 0).sum(1).max().clamp(min=1)))


def is_tracing() -> bool:
    return torch.jit.is_tracing()
