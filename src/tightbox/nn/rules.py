"""The papers' matchers, which assign by geometry alone: max-IoU, best-of-nine, FCOS and ATSS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from tightbox.nn.boxes import area, centers, contains, intersection, iou, take
from tightbox.nn.detector import Targets
from tightbox.nn.grid import Grid
from tightbox.nn.matchers import Matches, by_images
from tightbox.nn.priors import Anchors

LEVEL_REACH = 8  # strides; FCOS gives a level the objects whose farthest side is within this, and beyond half of it


class Matcher(Protocol):
    def __call__(self, grid: Grid, priors: Tensor, usable: Tensor, targets: Targets) -> Matches:
        """Match a grid's [N, 4] priors, of which [B, N] are usable."""
        ...


@dataclass(frozen=True)
class MaxIoUMatcher:
    """A prior is positive from `positive` overlap, background below `negative`, and ignored in between."""

    positive: float
    negative: float
    rescue: float | None = None  # each object also claims its best priors, if they overlap it this much
    stand_ins: Anchors | None = None  # a cell's one prior overlaps as much as the best of these (SABL 3.4)

    def __call__(self, grid: Grid, priors: Tensor, usable: Tensor, targets: Targets) -> Matches:
        boxes = priors if self.stand_ins is None else self.stand_ins(grid)
        # Stand-ins become an outer axis, so that the long axis stays innermost for the CPU's vector units.
        groups = _by_coordinate(boxes.unflatten(0, (len(priors), -1)).transpose(0, 1))

        def match(usable: Tensor, some: Targets) -> Matches:
            overlaps = iou(some.boxes[:, :, None, None], groups)
            return self._match(overlaps.amax(2), _by_coordinate(priors), usable, some)

        return _in_chunks(match, usable, targets, len(boxes))

    @torch.no_grad()
    def regions(self, boxes: Tensor, usable: Tensor, targets: Targets) -> Matches:
        """Match each image's own [B, R, 4] boxes."""
        return self._match(iou(targets.boxes[:, :, None], boxes[:, None]), boxes[:, None], usable, targets)

    def _match(self, overlaps: Tensor, priors: Tensor, usable: Tensor, targets: Targets) -> Matches:
        overlaps = overlaps * (usable[:, None] & targets.valid[..., None])  # [B, G, N]
        best, objects = overlaps.max(1)
        positive = best >= self.positive
        if self.rescue is not None:
            peak = overlaps.amax(2, keepdim=True)
            # An object that overlaps nothing would tie with every prior.
            claims = (overlaps == peak) & (peak >= self.rescue) & (peak > 0)
            order = torch.arange(1, overlaps.shape[1] + 1, device=overlaps.device, dtype=torch.int32)
            last = (claims * order[:, None]).amax(1).long()
            objects, positive = torch.where(last > 0, last - 1, objects), positive | (last > 0)
        in_crowd = (intersection(targets.boxes[:, :, None], priors) > area(priors) / 2) & targets.crowd[..., None]
        ignored = ((best >= self.negative) | in_crowd.any(1) | ~usable) & ~positive
        return Matches(objects, positive, ignored, positive.float())


@dataclass(frozen=True)
class FCOSMatcher:
    """A cell learns the smallest object that holds it and suits its level. Quality is centre-ness."""

    radius: float | None = None  # in strides; the cell must also be this near the object's centre

    def __call__(self, grid: Grid, priors: Tensor, usable: Tensor, targets: Targets) -> Matches:
        points, strides = _by_coordinate(grid.centers), grid.strides[:, 0]
        least = torch.where(strides == strides[0], -1, strides * LEVEL_REACH / 2)
        most = torch.where(strides == strides[-1], torch.inf, strides * LEVEL_REACH)

        def match(usable: Tensor, some: Targets) -> Matches:
            boxes = some.boxes[:, :, None]
            x, y = points.unbind(-1)
            left, top, right, bottom = boxes.unbind(-1)
            farthest = torch.maximum(torch.maximum(x - left, right - x), torch.maximum(y - top, bottom - y))
            eligible = contains(boxes, points) & (farthest >= least) & (farthest <= most) & some.valid[..., None]
            if self.radius is not None:
                aside = torch.maximum((x - (left + right) / 2).abs(), (y - (top + bottom) / 2).abs())
                eligible &= aside < self.radius * strides
            smallest, objects = torch.where(eligible, area(boxes), torch.inf).min(1)
            return _by_centerness(points, objects, smallest.isfinite() & usable, usable, some)

        return _in_chunks(match, usable, targets, len(priors))


@dataclass(frozen=True)
class ATSSMatcher:
    """Of the priors nearest to an object on each level, it takes those that overlap it unusually well."""

    per_level: int = 9

    def __call__(self, grid: Grid, priors: Tensor, usable: Tensor, targets: Targets) -> Matches:
        points = _by_coordinate(centers(priors))

        def match(usable: Tensor, some: Targets) -> Matches:
            boxes = some.boxes[:, :, None]
            middle = centers(boxes)
            distances = (points[:, 0] - middle[..., 0]).square() + (points[:, 1] - middle[..., 1]).square()
            nearest, start = [], 0
            for level in distances.masked_fill(~usable[:, None], torch.inf).split(grid.counts, -1):
                nearest.append(level.topk(min(self.per_level, level.shape[-1]), largest=False).indices + start)
                start += level.shape[-1]
            near = torch.cat(nearest, -1)  # [B, G, candidates]
            real = usable.gather(1, near.flatten(1)).view_as(near)
            overlaps = iou(boxes, priors[near]) * real
            count = real.sum(-1, keepdim=True)
            mean = overlaps.sum(-1, keepdim=True) / count
            deviation = (((overlaps - mean).square() * real).sum(-1, keepdim=True) / (count - 1)).sqrt()
            inside = contains(torch.cat([boxes[..., :2] + 0.01, boxes[..., 2:] - 0.01], -1), points[near])
            kept = (overlaps >= mean + deviation) & inside & some.valid[..., None]
            claim, objects = torch.zeros_like(distances).scatter_(-1, near, overlaps * kept).max(1)
            return _by_centerness(points, objects, claim > 0, usable, some)

        return _in_chunks(match, usable, targets, len(priors))


def _by_centerness(points: Tensor, objects: Tensor, positive: Tensor, usable: Tensor, targets: Targets) -> Matches:
    truth = take(targets.boxes, objects)
    before, after = points - truth[..., :2], truth[..., 2:] - points
    balance = torch.minimum(before, after) / torch.maximum(before, after).clamp(min=1e-6)
    centerness = balance.clamp(min=0).prod(-1).sqrt() * positive
    in_crowd = (contains(targets.boxes[:, :, None], points) & targets.crowd[..., None]).any(1)
    return Matches(objects, positive, (in_crowd | ~usable) & ~positive, centerness)


@torch.no_grad()
def _in_chunks(match: Callable[[Tensor, Targets], Matches], usable: Tensor, targets: Targets, priors: int) -> Matches:
    return by_images(
        lambda images: match(usable[images], Targets(*(field[images] for field in targets))), targets, priors
    )


def _by_coordinate(rows: Tensor) -> Tensor:
    """The same values, with each coordinate contiguous in memory."""
    return rows.mT.contiguous().mT
