"""Box geometry. Every function broadcasts over leading axes."""

import torch
from torch import Tensor

EPSILON = 1e-6


def centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def extents(boxes: Tensor) -> Tensor:
    """Map [..., 4] boxes to [..., 2] widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def around(points: Tensor, sizes: Tensor) -> Tensor:
    """Boxes of the given [..., 2] widths and heights centred on [..., 2] points."""
    return torch.cat([points - sizes / 2, points + sizes / 2], -1)


def widened(boxes: Tensor, least: Tensor | float) -> Tensor:
    """Enlarge about the centre to a width and height of at least `least`."""
    return around(centers(boxes), extents(boxes).clamp(min=least))


def ordered(boxes: Tensor) -> Tensor:
    """Swap sides that have crossed."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], -1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip [B, R, 4] boxes to their images' [B, 2] heights and widths."""
    return torch.minimum(boxes.clamp(min=0), sizes.flip(-1).tile(2)[:, None])


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    left, top, right, bottom = boxes.unbind(-1)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    # One axis at a time: a trailing axis of two defeats the CPU's vector units.
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=EPSILON)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    union = (area(a) + area(b) - shared).clamp(min=EPSILON)
    hull = area(torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], -1))
    return shared / union - (hull - union) / hull.clamp(min=EPSILON)


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """Pick [B, K] rows from each image of a [B, N, C] tensor."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[-1]))
