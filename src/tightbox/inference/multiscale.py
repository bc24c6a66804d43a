"""Multi-scale, flipped testing with soft box voting, with the settings of ATSS that RelationNet++ follows."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tightbox.detections import Detections
from tightbox.inference.overlap import iou
from tightbox.inference.views import View, Window, input_size
from tightbox.spec import Preprocessing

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


def multiscale_views(window: Window, preprocessing: Preprocessing, tile: int | None) -> list[View]:
    """The window at each scale, plain and mirrored. Scales and ranges are in proportion to the model's size."""
    unit = (preprocessing.short_side or preprocessing.long_side * _USUAL_SHAPE) / _REFERENCE_SIDE
    views = []
    for side, (smallest, largest) in _KEPT_SIZES.items():
        if preprocessing.short_side is None or side == _REFERENCE_SIDE:
            scaled = replace(preprocessing, long_side=round(preprocessing.long_side * side / _REFERENCE_SIDE))
        else:
            scaled = replace(preprocessing, long_side=round(_LONGEST_SIDE * unit), short_side=round(side * unit))
        size = input_size(window, scaled, tile)
        views += [View(window, size, flipped, (smallest * unit, largest * unit)) for flipped in (False, True)]
    return views


def vote(by_view: Sequence[Detections]) -> Detections:
    """Merge the views' detections, class by class."""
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
