"""Multi-scale, flipped testing.

The papers' models follow ATSS, as RelationNet++ does: 13 scales and soft box voting. A `tight` model learns from a
narrow range of zoom and is confidently wrong outside it, so it sees three scales, which must agree.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tightbox.architectures import TightArchitecture
from tightbox.detections import Detections
from tightbox.inference.overlap import iou
from tightbox.inference.views import View, Window, input_size
from tightbox.spec import ModelSpec, Preprocessing

# For a model whose own short side is 800: each short side tested, and the range of sqrt(area) kept at it.
_REFERENCE_SIDE = 800
_LONGEST_SIDE = 3000
_KEPT_SIZES: dict[int, tuple[float, float]] = {
    **dict.fromkeys((400, 500), (96, np.inf)),
    **dict.fromkeys((600, 640, 700), (64, np.inf)),
    **dict.fromkeys((800, 900, 1000), (0, np.inf)),
    **dict.fromkeys((1100, 1200), (0, 256)),
    **dict.fromkeys((1300, 1400), (0, 192)),
    1800: (0, 96),
}
_USUAL_SHAPE = 3 / 4
_VOTE_IOU = 0.66
_MEMBER_FLOOR = 0.05
_KEPT_BOXES = 1000

_TIGHT_SCALES = (0.8, 1.0, 1.25)
_AGREEMENT_IOU = 0.6


def multiscale_views(window: Window, spec: ModelSpec, tile: int | None) -> list[View]:
    """The window at each scale, and mirrored too if the model has learnt from mirror images."""
    scales = _tight_scales if isinstance(spec.architecture, TightArchitecture) else _published_scales
    return [
        View(window, input_size(window, scaled, tile), flipped, kept_sizes)
        for scaled, kept_sizes in scales(spec.preprocessing)
        for flipped in ((False, True) if spec.mirrored else (False,))
    ]


def merge_views(by_view: Sequence[Detections], spec: ModelSpec) -> Detections:
    """One result from the detections in each of `multiscale_views`."""
    return average(by_view) if isinstance(spec.architecture, TightArchitecture) else vote(by_view)


def _tight_scales(preprocessing: Preprocessing) -> Iterator[tuple[Preprocessing, tuple[float, float]]]:
    long_side, short_side = preprocessing.long_side, preprocessing.short_side
    for scale in _TIGHT_SCALES:
        sides = {"long_side": round(long_side * scale), "short_side": short_side and round(short_side * scale)}
        yield replace(preprocessing, **sides), (0, np.inf)


def _published_scales(preprocessing: Preprocessing) -> Iterator[tuple[Preprocessing, tuple[float, float]]]:
    """Scales and ranges are in proportion to the model's size."""
    unit = (preprocessing.short_side or preprocessing.long_side * _USUAL_SHAPE) / _REFERENCE_SIDE
    for side, (smallest, largest) in _KEPT_SIZES.items():
        if preprocessing.short_side is None or side == _REFERENCE_SIDE:
            scaled = replace(preprocessing, long_side=round(preprocessing.long_side * side / _REFERENCE_SIDE))
        else:
            scaled = replace(preprocessing, long_side=round(_LONGEST_SIDE * unit), short_side=round(side * unit))
        yield scaled, (smallest * unit, largest * unit)


def average(by_view: Sequence[Detections]) -> Detections:
    """Each object gets the weighted mean of its boxes, one from each view, and its mean score over all the views.

    A view that misses it counts as zero. The best score of any view would add up the false alarms of all of them.
    """
    found = Detections.concatenate(by_view)
    order = np.argsort(-found.scores, kind="stable")
    found, views = found[order], np.repeat(np.arange(len(by_view)), [len(part) for part in by_view])[order]
    boxes, scores = found.boxes.copy(), np.zeros_like(found.scores)
    waiting = np.ones(len(found), bool)
    for best in range(len(found)):
        if not waiting[best]:
            continue
        waiting[best] = False
        rivals = np.flatnonzero(waiting & (found.labels == found.labels[best]) & (views != views[best]))
        rivals = rivals[iou(found.boxes[best], found.boxes[rivals]) >= _AGREEMENT_IOU]
        group = np.append(rivals[np.unique(views[rivals], return_index=True)[1]], best)
        waiting[group] = False
        weights = found.scores[group].astype(np.float64)
        boxes[best], scores[best] = weights @ found.boxes[group] / weights.sum(), weights.sum() / len(by_view)
    return Detections(boxes, scores, found.labels, found.names)[scores > 0].best_first()


def vote(by_view: Sequence[Detections]) -> Detections:
    """Soft box voting, class by class."""
    found = Detections.concatenate(by_view).best_first()
    if not len(found):
        return found
    merged = [_vote_in_class(found[found.labels == label]) for label in np.unique(found.labels)]
    limit = max(_KEPT_BOXES, 2 * max(map(len, by_view)))  # a crowded scene is not cut to the usual limit
    return Detections.concatenate(merged).best_first()[:limit]


def _vote_in_class(found: Detections) -> Detections:
    """Each best box becomes its group's weighted mean; the other members stay, with a score that falls with IoU."""
    boxes, scores = found.boxes.copy(), found.scores.copy()
    kept = np.ones(len(found), bool)
    waiting = np.arange(len(found))
    while len(waiting) > 1:
        best, others = waiting[0], waiting[1:]
        overlaps = iou(found.boxes[best], found.boxes[others])
        joins = overlaps >= _VOTE_IOU
        members, waiting = others[joins], others[~joins]
        if len(members):
            group = np.append(members, best)
            weights = found.scores[group].astype(np.float64)
            boxes[best] = weights @ found.boxes[group] / weights.sum()
            scores[members] *= 1 - overlaps[joins]
            kept[members] = scores[members] >= _MEMBER_FLOOR
    return Detections(boxes, scores, found.labels, found.names)[kept]
