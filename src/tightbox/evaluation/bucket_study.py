"""SABL's own analyses (its figures 5 and 6, and its top-k accuracy), on the boxes that passed through its buckets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightbox.evaluation.sides import OUTWARD, spans
from tightbox.evaluation.sweep import Floats, ratio
from tightbox.inference.overlap import iou

POSITIVE_IOU = 0.5


class Placements(NamedTuple):
    """What the buckets did with N boxes. Positions are in the image's pixels, and sides in xyxy order."""

    priors: Floats  # [N, 4] the boxes that they were given
    lines: Floats  # [N, 4, buckets] their centrelines, outermost first
    chances: Floats  # [N, 4, buckets] each side's sum to 1
    boxes: Floats  # [N, 4] the result
    confidence: Floats  # [N, 4]

    @classmethod
    def join(cls, parts: Sequence["Placements"]) -> "Placements":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, rows: NDArray[np.int64]) -> "Placements":
        return Placements(*(field[rows] for field in self))


@dataclass(frozen=True)
class BucketStudy:
    placements: Placements
    truth: Floats  # [N, 4] the object, of any class, that each prior overlaps most
    images: int

    @property
    def before(self) -> Floats:
        return iou(self.placements.priors, self.truth)

    @property
    def after(self) -> Floats:
        return iou(self.placements.boxes, self.truth)

    def by_iou(self, values: Floats, starts: Sequence[float]) -> Floats:
        """The mean of [N] values in each bin of the priors' IoU; NaN in an empty one. The last bin runs to 1."""
        return ratio(np.histogram(self.before, [*starts, np.inf], weights=values)[0], self.counts(starts))

    def counts(self, starts: Sequence[float]) -> NDArray[np.int64]:
        """How many priors lie in each of those bins."""
        return np.histogram(self.before, [*starts, np.inf])[0]

    def boxes_above(self, levels: Sequence[float]) -> tuple[Floats, Floats]:
        """How many boxes an image has at or above each IoU, before and after."""
        before, after = ((ious[:, None] >= levels).sum(0) / self.images for ious in (self.before, self.after))
        return before, after

    def displacements(self, starts: Sequence[float]) -> list[tuple[Floats, Floats]]:
        """The mean and standard deviation, by bin, of the way outward to the true side in percent of the true box.

        It is measured from the prior's side, from the chosen bucket's centreline, and from the final side.
        """
        placed = self.placements
        chosen = np.take_along_axis(placed.lines, placed.chances.argmax(-1, keepdims=True), -1)[..., 0]
        figures = []
        for sides in (placed.priors, chosen, placed.boxes):
            way = 100 * (self.truth - sides) * OUTWARD / spans(self.truth)
            mean, square = self.by_iou(way.mean(1), starts), self.by_iou((way**2).mean(1), starts)
            figures.append((mean, np.sqrt((square - mean**2).clip(0))))
        return figures

    def top_k_accuracy(self, most: int = 3) -> Floats:
        """For k from 1: how often, in percent, a positive prior's k best buckets hold the one nearest the truth."""
        rows = np.flatnonzero(self.before >= POSITIVE_IOU)
        placed = self.placements.at(rows)
        nearest = np.abs(placed.lines - self.truth[rows, :, None]).argmin(-1, keepdims=True)
        is_nearest = np.argsort(-placed.chances, kind="stable")[..., :most] == nearest
        return 100 * ratio(is_nearest.sum((0, 1)).cumsum(), 4 * len(rows))
