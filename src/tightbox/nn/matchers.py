"""Who learns from which object."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from tightbox.nn.boxes import contains, iou, widened
from tightbox.nn.detector import Targets
from tightbox.nn.grid import Grid

PAIRS_AT_ONCE = 2**24  # object-prior pairs; each temporary then stays within 64 MB

Result = TypeVar("Result", bound=tuple[Tensor, ...])


class Matches(NamedTuple):
    """For each of [B, N] priors. One that is neither positive nor ignored is background."""

    objects: Tensor  # index into the targets; any valid index where not positive
    positive: Tensor
    ignored: Tensor
    quality: Tensor  # how well the prior suits its object, in [0, 1]; 0 where not positive


def by_images(work: Callable[[slice], Result], targets: Targets, priors: int) -> Result:
    """Run `work` on as many images at a time as keeps [images, G, priors] temporaries small, and join the results."""
    images, objects = targets.labels.shape
    step = max(1, PAIRS_AT_ONCE // (objects * priors))
    parts = [work(slice(start, start + step)) for start in range(0, images, step)]
    return type(parts[0])(*(torch.cat(field) for field in zip(*parts, strict=True)))


@dataclass(frozen=True)
class TaskAlignedMatcher:
    """Each object takes the cells inside it that already classify and locate it best (Feng et al., TOOD)."""

    per_object: int = 10
    score_power: float = 0.5
    overlap_power: float = 6.0
    least_quality: float = 0.3  # lets the classifier learn while the boxes are still poor

    @torch.no_grad()
    def __call__(self, grid: Grid, usable: Tensor, logits: Tensor, boxes: Tensor, targets: Targets) -> Matches:
        """Match cells, of which [B, N] are usable, by their [B, N, classes] logits and [B, N, 4] boxes."""

        def match(images: slice) -> Matches:
            some = Targets(*(field[images] for field in targets))
            return self._match(grid, usable[images], logits[images], boxes[images], some)

        return by_images(match, targets, len(grid.centers))

    def _match(self, grid: Grid, usable: Tensor, logits: Tensor, boxes: Tensor, targets: Targets) -> Matches:
        # Widened to just over one fine cell, so that even a hairline holds some cell's centre.
        regions = widened(targets.boxes, grid.strides[0] * 1.01)
        inside = contains(regions[:, :, None], grid.centers.T.contiguous().T) & usable[:, None]  # [B, G, N]
        eligible = inside & targets.valid[..., None]
        overlap = iou(targets.boxes[:, :, None], boxes.mT.contiguous().mT[:, None]).clamp(min=1e-3)
        scores = logits.sigmoid().clamp(min=1e-6).pow(self.score_power).mT.contiguous()
        scores = scores.gather(1, targets.labels[..., None].expand_as(overlap))
        alignment = scores * (overlap.log() * self.overlap_power).exp() * eligible

        best = alignment.topk(min(self.per_object, alignment.shape[-1])).indices
        chosen = torch.zeros_like(eligible).scatter_(-1, best, True) & eligible
        claim, objects = (overlap * chosen).max(1)  # a cell wanted twice goes to the object that it overlaps more
        positive = claim > 0

        aligned = alignment.gather(1, objects[:, None])[:, 0] * positive
        peaks = torch.zeros_like(targets.boxes[..., 0])
        top_alignment = peaks.scatter_reduce(1, objects, aligned, "amax").gather(1, objects)
        top_overlap = peaks.scatter_reduce(1, objects, claim, "amax").gather(1, objects)
        quality = aligned / top_alignment.clamp(min=1e-30) * top_overlap.clamp(min=self.least_quality)
        in_crowd = (inside & targets.crowd[..., None]).any(1)
        return Matches(objects, positive, (in_crowd | ~usable) & ~positive, quality)
