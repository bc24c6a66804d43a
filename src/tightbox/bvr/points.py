"""Centres and corners: what the point head learns (RelationNet++ 3.2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.nn.boxes import centers, contains, extents
from tightbox.nn.detector import Targets
from tightbox.nn.grid import Grid
from tightbox.nn.layers import predictor
from tightbox.nn.losses import RARE_LOGIT, normalizer, one_class_each
from tightbox.nn.matchers import by_images

POINT_TYPES = 3


class Points(NamedTuple):
    """A point head's float32 outputs."""

    logits: Tensor  # [B, T, N, classes], or one channel for all classes
    offsets: Tensor  # [B, T, N, 2], from the cell's centre, in strides


class PointTargets(NamedTuple):
    heatmap: Tensor  # [B, T, N, classes]
    offsets: Tensor  # [B, T, N, 2]
    positive: Tensor  # [B, T, N]
    ignored: Tensor  # [B, T, N]


class PointWeights(NamedTuple):
    score: float
    offset: float

    def apply(self, score: Tensor, offset: Tensor) -> dict[str, Tensor]:
        return {"point_score": score * self.score, "point_offset": offset * self.offset}


NO_POINTS = PointWeights(0.0, 0.0)


def point_predictor(width: int, classes: int, kernel: int) -> nn.Conv2d:
    """One convolution that gives, for each type in turn, its scores and then its offsets."""
    conv = predictor(width, POINT_TYPES * (classes + 2), kernel=kernel)
    conv.bias = nn.Parameter(torch.tensor([RARE_LOGIT] * classes + [0, 0]).tile(POINT_TYPES))
    return conv


def read_points(outputs: Tensor, sigmoid: bool) -> Points:
    """Split such a predictor's [B, N, channels] outputs. `sigmoid` keeps each point within its cell."""
    outputs = outputs.float().unflatten(-1, (POINT_TYPES, -1)).transpose(1, 2)
    offsets = outputs[..., -2:]
    return Points(outputs[..., :-2], offsets.sigmoid() - 0.5 if sigmoid else offsets)


def box_points(boxes: Tensor) -> Tensor:
    """Map [B, R, 4] boxes to their [B, T, R, 2] centres and corners."""
    return torch.stack([centers(boxes), boxes[..., :2], boxes[..., 2:]], 1)


def gaussian_radius(boxes: Tensor) -> Tensor:
    """How far both corners can move inward while the box keeps an IoU of 0.7 with itself."""
    width, height = extents(boxes).unbind(-1)
    return (width + height - ((width + height).square() - 1.2 * width * height).sqrt()) / 4


@torch.no_grad()
def point_targets(grid: Grid, targets: Targets, classes: int) -> PointTargets:
    """Place every object on every level. Each cell keeps only its strongest object."""

    def place(images: slice) -> PointTargets:
        boxes, labels, valid, crowd, _ = (field[images] for field in targets)
        points = box_points(boxes)
        sharpness = -0.5 / ((2 * gaussian_radius(boxes) + 1) / 6).square()[:, None, :, None]
        absent = torch.where(valid, 0, -torch.inf)[:, None, :, None]
        exponents, objects, start = [], [], 0
        for rows, columns in grid.shapes:
            stride = grid.strides[start]
            peaks = torch.minimum(((points / stride).ceil().clamp(min=1) - 0.5) * stride, grid.last[start])
            cells = grid.centers[start : start + rows * columns]
            across = (cells[:columns, 0] - peaks[..., :1]).square() * sharpness  # [B, T, G, columns]
            down = (cells[::columns, 1] - peaks[..., 1:]).square() * sharpness + absent
            exponent, strongest = (down[..., :, None] + across[..., None, :]).flatten(-2).max(2)
            exponents.append(exponent)
            objects.append(strongest)
            start += rows * columns
        exponent, strongest = torch.cat(exponents, -1), torch.cat(objects, -1)
        chosen = points.gather(2, strongest[..., None].expand(-1, -1, -1, 2))
        channel = labels[:, None].expand(-1, POINT_TYPES, -1).gather(2, strongest).clamp(max=classes - 1)
        positive = exponent == 0
        in_crowd = (contains(boxes[:, :, None], grid.centers.T.contiguous().T) & crowd[..., None]).any(1)
        return PointTargets(
            heatmap=one_class_each(channel, exponent.clamp(min=-40).exp() * (exponent > -40), classes),
            offsets=(chosen - grid.centers) / grid.strides * positive[..., None],
            positive=positive,
            ignored=in_crowd[:, None] & ~positive,
        )

    return by_images(place, targets, POINT_TYPES * len(grid.centers))


def point_losses(points: Points, wanted: PointTargets) -> tuple[Tensor, Tensor]:
    """The score loss (CornerNet's focal loss) and the offset loss, each per positive cell."""
    chance = points.logits.sigmoid()
    hit = (1 - chance).square() * functional.softplus(-points.logits)
    miss = (1 - wanted.heatmap).square().square() * chance.square() * functional.softplus(points.logits)
    peak = (wanted.heatmap == 1) & wanted.positive[..., None]
    score = torch.where(peak, hit, miss) * ~wanted.ignored[..., None]
    offset = functional.smooth_l1_loss(points.offsets, wanted.offsets, reduction="none") * wanted.positive[..., None]
    count = normalizer(wanted.positive.sum())
    return score.sum() / count, offset.sum() / count
