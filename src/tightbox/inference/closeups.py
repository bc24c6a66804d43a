"""Which views of an image SABL's stage is shown for each box. They depend on that box alone."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tightbox.inference.resizing import scaled_size
from tightbox.inference.views import View, Window, input_size
from tightbox.spec import ModelSpec

LEAST_ZOOM = 1.2  # a scale that is closer than this to the whole image's shows nothing new
# The rest are in the network's pixels.
LARGEST_SIZE = 160  # of a box's sqrt(area); the stage samples a larger one too sparsely to gain from it
LONGEST_SIDE = 2048
LEAST_PLAIN_SIDE = 10  # the stage overstates a thinner box
LEAST_MARGIN = 64
LEAST_CELL = 256
UNCUT_SIDE = 768  # an image up to this costs less whole than in overlapping windows


def trained_scale(spec: ModelSpec, height: int, width: int) -> float:
    """At which the model has learnt such an image."""
    return spec.preprocessing.long_side / (spec.tile or max(height, width))


def scales_of(spec: ModelSpec, height: int, width: int) -> NDArray[np.float64]:
    """From the scale of the whole image up to its original pixels, each at most twice the one before."""
    trained = trained_scale(spec, height, width)
    lowest, highest = min(spec.preprocessing.long_side / max(height, width), trained), max(1.0, trained)
    if highest < lowest * LEAST_ZOOM:
        return np.array([trained])
    return np.geomspace(lowest, highest, math.ceil(math.log2(highest / lowest)) + 1)


def closeups(spec: ModelSpec, height: int, width: int, boxes: NDArray[np.float64]) -> dict[View, list[int]]:
    """The rows of the [N, 4] boxes that each view is for.

    A box is seen at the largest scale that suits it, mirrored, and at the scale below. An image that has no more
    pixels than the model takes is seen once.
    """
    scales = scales_of(spec, height, width)
    if len(scales) == 1:
        whole = Window(0, 0, width, height)
        return {View(whole, input_size(whole, spec.preprocessing, spec.tile)): list(range(len(boxes)))}
    extents = (boxes[:, 2:] - boxes[:, :2]).clip(1e-6)
    suited = np.minimum(LARGEST_SIZE / np.sqrt(extents.prod(1)), LONGEST_SIDE / extents.max(1))
    levels = (np.searchsorted(scales, suited, side="right") - 1).clip(0)
    views = defaultdict(list)
    for row, (box, level) in enumerate(zip(boxes.tolist(), levels.tolist(), strict=True)):
        looks = [(scales.item(max(level - 1, 0)), False), (scales.item(level), spec.mirrored)]
        for scale, flipped in dict.fromkeys(looks):
            views[_view(spec, height, width, box, scale, flipped)].append(row)
    return views


def trained_views(spec: ModelSpec, height: int, width: int, boxes: NDArray[np.float64]) -> dict[View, list[int]]:
    """As `closeups`, at the model's own scale, for the boxes that it can measure there."""
    scale = trained_scale(spec, height, width)
    extents = (boxes[:, 2:] - boxes[:, :2]) * scale
    is_plain = (extents >= LEAST_PLAIN_SIDE) & (extents <= spec.preprocessing.long_side + 1)
    views = defaultdict(list)
    for row in np.flatnonzero(is_plain.all(1)).tolist():
        views[_view(spec, height, width, boxes[row].tolist(), scale, False)].append(row)
    return views


def _view(spec: ModelSpec, height: int, width: int, box: list[float], scale: float, flipped: bool) -> View:
    uncut = max(UNCUT_SIDE, spec.preprocessing.long_side + 1)
    left, right = _span(box[0], box[2], width, scale, uncut)
    top, bottom = _span(box[1], box[3], height, scale, uncut)
    window = Window(left, top, right, bottom)
    return View(window, scaled_size(*window.size, scale), flipped)


def _span(start: float, end: float, length: int, scale: float, uncut: int) -> tuple[int, int]:
    """A window along one axis: the grid's cell that holds the box's centre, with a margin that the box fits into.

    Boxes of like size that lie close together so share a window, and one pass of the backbone.
    """
    margin = 2 ** math.ceil(math.log2(max(LEAST_MARGIN, 0.75 * (end - start) * scale)))
    cell = max(LEAST_CELL, 2 * margin)
    if length * scale <= max(uncut, cell + 2 * margin):
        return 0, length
    side = int((cell + 2 * margin) / scale)
    first = round(((start + end) / 2 * scale // cell * cell - margin) / scale)
    first = min(max(first, 0), length - side)
    return first, first + side
