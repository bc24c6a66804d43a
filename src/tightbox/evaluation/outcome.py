"""What becomes of each detection and each object at given thresholds."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tightbox.evaluation.metrics import EmptyImages, Metrics
from tightbox.evaluation.operating_point import Thresholds
from tightbox.evaluation.scoring import Scored
from tightbox.evaluation.sides import side_errors
from tightbox.evaluation.sweep import Floats
from tightbox.inference.overlap import iou

MATCHING_IOU = 0.5


@dataclass(frozen=True)
class Outcome:
    scored: Scored
    thresholds: Thresholds
    hits: NDArray[np.int64]  # rows of the results
    false_alarms: NDArray[np.int64]
    found: NDArray[np.int64]  # rows of the truth, one for each hit
    missed: NDArray[np.int64]

    @classmethod
    def at(cls, scored: Scored, thresholds: Thresholds) -> "Outcome":
        # COCO matches the best scores first, so a threshold changes no match above it.
        shown, curves = scored.shown_at(thresholds.values), scored.curves
        hits, false_alarms = np.flatnonzero(shown & curves.hits), np.flatnonzero(shown & curves.false_alarms)
        is_missed = ~scored.split.truth.crowd
        is_missed[curves.objects[hits]] = False
        return cls(scored, thresholds, hits, false_alarms, curves.objects[hits], np.flatnonzero(is_missed))

    def pairs(self) -> tuple[Floats, Floats]:
        """The hits' boxes and their objects', as xyxy."""
        return self.scored.results.corners(self.hits), self.scored.split.truth.objects.exact_boxes[self.found]

    def metrics(self) -> Metrics:
        """COCO's metrics, with all that depends on the thresholds."""
        sides = side_errors(*self.pairs())
        return replace(self.scored.metrics, thresholds=self.thresholds, sides=sides, empty_images=self._empty_images())

    def _empty_images(self) -> EmptyImages:
        split, results = self.scored.split, self.scored.results
        shown = results.images[self.scored.shown_at(self.thresholds.values)]
        counts = np.bincount(shown, minlength=len(split))[split.truth.counts == 0]
        if not len(counts):
            return EmptyImages(0, math.nan, math.nan)
        return EmptyImages(len(counts), float(counts.mean()), 100 * float((counts > 0).mean()))

    def confusions(self) -> NDArray[np.int64]:
        """[N, 2] true and predicted classes, a row for each object and each false alarm. The background is class K.

        A false alarm that lies on a missed object of another class makes one row with it.
        """
        results, truth = self.scored.results, self.scored.split.truth
        background = len(self.scored.dataset.names)
        mistaken = self._mistaken_objects()
        on_object = np.where(mistaken < 0, background, truth.labels[mistaken])
        unseen = truth.labels[np.setdiff1d(self.missed, mistaken)]
        true = np.concatenate([truth.labels[self.found], on_object, unseen])
        predicted = [results.labels[self.hits], results.labels[self.false_alarms], np.full(len(unseen), background)]
        return np.column_stack([true, np.concatenate(predicted)])

    def _mistaken_objects(self) -> NDArray[np.int64]:
        """For each false alarm, the missed object that it lies on, or -1. The best scores choose first."""
        results, truth, alarms = self.scored.results, self.scored.split.truth, self.false_alarms
        boxes, owners = results.corners(alarms), truth.owners[self.missed]
        starts, ends = (np.searchsorted(owners, results.images[alarms], side) for side in ("left", "right"))
        missed, is_free = truth.objects[self.missed], np.ones(len(self.missed), bool)
        mistaken = np.full(len(alarms), -1)
        order = np.argsort(-results.scores[alarms], kind="stable")
        for alarm in order[(ends > starts)[order]].tolist():
            near = slice(starts[alarm], ends[alarm])
            is_other = missed.labels[near] != results.labels[alarms[alarm]]
            overlaps = iou(boxes[alarm], missed.exact_boxes[near]) * (is_free[near] & is_other)
            if overlaps.max() >= MATCHING_IOU:
                chosen = near.start + overlaps.argmax()
                mistaken[alarm], is_free[chosen] = self.missed[chosen], False
        return mistaken
