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
LEAST_MARGIN = 64
LEAST_CELL = 256
UNCUT_SIDE = 768  # an image up to this costs less whole than in overlapping windows


def scales_of(spec: ModelSpec, height: int, width: int) -> NDArray[np.float64]:
    """From the scale of the whole image up to its original pixels, each at most twice the one before."""
    lowest = spec.preprocessing.long_side / max(height, width)
    trained = spec.preprocessing.long_side / spec.tile if spec.tile else lowest
    lowest, highest = min(lowest, trained), max(1.0, trained)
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
    extents = boxes[:, 2:] - boxes[:, :2]
    suited = np.minimum(LARGEST_SIZE / np.sqrt(extents.prod(1)), LONGEST_SIDE / extents.max(1))
    levels = (np.searchsorted(scales, suited, side="right") - 1).clip(0)
    uncut = max(UNCUT_SIDE, spec.preprocessing.long_side + 1)
    views = defaultdict(list)
    for row, ((x1, y1, x2, y2), level) in enumerate(zip(boxes.tolist(), levels.tolist(), strict=True)):
        for scale, flipped in dict.fromkeys(
            [(scales.item(max(level - 1, 0)), False), (scales.item(level), spec.mirrored)]
        ):
            (left, right), (top, bottom) = _span(x1, x2, width, scale, uncut), _span(y1, y2, height, scale, uncut)
            window = Window(left, top, right, bottom)
            views[View(window, scaled_size(*window.size, scale), flipped)].append(row)
    return views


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
