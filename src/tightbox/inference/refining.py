"""Tightening any boxes with SABL's stage: look at each, keep the sides that are sure, finish on the pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.architectures import TightArchitecture
from tightbox.errors import TightboxError
from tightbox.inference.backend import Backend
from tightbox.inference.closeups import closeups, scales_of, trained_scale, trained_views
from tightbox.inference.edges import nearest_edge
from tightbox.inference.views import View
from tightbox.spec import ModelSpec

SURE = 0.6  # the confidence from which a side is moved
MOST_BOXES = 512  # in one call of the backend, which bounds its memory
NEARBY = 0.2  # of a box, as far as the stage looks beyond it
BLANK = 1.0  # grey levels of standard deviation
LEAST_SHRINK = 3.0  # how far an image must be scaled down for the model before its own pixels tell more
LEAST_CLEAN_SIDES = 3
# An edge farther away than the network's own error is another one, such as a shadow's or a printed border's.
EDGE_REACH = 0.015  # of a box's sqrt(area)
LEAST_EDGE_REACH = 2.0  # pixels
# A narrower gap around an object cannot be told from the network's own error.
LEAST_PADDING = 0.25  # pixels at the model's own scale
LEAST_PADDING_SHARE = 0.005  # of the box
LEAST_EVENNESS = 0.4  # a gap over the mean of it and the opposite one

_OUTWARD = np.array([-1, -1, 1, 1])

Boxes = NDArray[np.float64]


def check_refining(spec: ModelSpec, margin: float) -> None:
    if not 0 <= margin < np.inf:
        raise TightboxError(f"The margin is {margin}. Give a share of the box, such as 0.05, or pixels, such as 4.")
    if not (isinstance(spec.architecture, TightArchitecture) and spec.architecture.sabl):
        raise TightboxError(
            f"This {spec.name} model has no SABL stage that takes boxes from elsewhere, so it cannot refine. "
            "Use a tight model that was trained with sabl=true, such as the bundled tight-s."
        )


def refine_boxes(
    backend: Backend, spec: ModelSpec, image: NDArray[np.uint8], boxes: Boxes, margin: float = 0.0
) -> tuple[Boxes, NDArray[np.float32]]:
    """Tighten [N, 4] finite xyxy boxes; also returns each side's confidence.

    A box that has no area in the image comes back as it is, with confidence 0. The others are clipped to the image.
    """
    height, width = image.shape[:2]
    clipped = boxes.clip(0, [width, height] * 2)
    visible = (clipped[:, 2:] > clipped[:, :2]).all(1)
    refined, confidence = boxes.copy(), np.zeros(boxes.shape, np.float32)
    if visible.any():
        tight, confidence[visible] = _refine_visible(backend, spec, image, clipped[visible])
        padding = margin * (_extents(tight) if margin < 1 else 1)
        refined[visible] = (tight + padding * _OUTWARD).clip(0, [width, height] * 2)
    return refined, confidence


def _refine_visible(backend: Backend, spec: ModelSpec, image: NDArray[np.uint8], boxes: Boxes) -> tuple[Boxes, Boxes]:
    height, width = image.shape[:2]
    moves, weights, looks = np.zeros_like(boxes), np.zeros_like(boxes), np.zeros((len(boxes), 1))
    for view, rows in closeups(spec, height, width, boxes).items():
        found, confidence = _look(backend, view, view.render(image, spec.preprocessing), boxes[rows])
        moves[rows] += (found - boxes[rows]) * confidence
        weights[rows] += confidence
        looks[rows] += 1
    confidence = weights / looks
    sure = confidence >= SURE
    sides = (boxes + sure * moves / weights.clip(SURE)).clip(0, [width, height] * 2)
    if max(height, width) >= LEAST_SHRINK * spec.preprocessing.long_side:
        sides = _on_edges(image, sides, sure)
    if len(scales_of(spec, height, width)) > 2:  # else the model's own scale was among the looks
        padding = _learnt_padding(backend, spec, image, boxes, sides)
        sides = (sides + sure * padding * _OUTWARD).clip(0, [width, height] * 2)
    # The stage widens a hairline box to search it, so a side that moves can pass one that stays.
    crossed = np.tile(sides[:, 2:] <= sides[:, :2], 2)
    return np.where(crossed, boxes, sides), confidence * ~crossed


def _learnt_padding(backend: Backend, spec: ModelSpec, image: NDArray[np.uint8], boxes: Boxes, tight: Boxes) -> Boxes:
    """The room that the model's labels leave around each `tight` box, which close-ups shrink and edges ignore.

    It shows at the model's own scale, as a like gap on two opposite sides.
    """
    height, width = image.shape[:2]
    gaps = np.zeros_like(boxes)
    for view, rows in trained_views(spec, height, width, boxes).items():
        found, confidence = _look(backend, view, view.render(image, spec.preprocessing), boxes[rows])
        gaps[rows] = (found - tight[rows]) * _OUTWARD * (confidence >= SURE)
    means = np.tile(gaps[:, :2] + gaps[:, 2:], 2) / 2
    least = np.maximum(LEAST_PADDING / trained_scale(spec, height, width), LEAST_PADDING_SHARE * _extents(boxes))
    is_gap = gaps >= np.maximum(least, LEAST_EVENNESS * means)
    return means * np.tile(is_gap[:, :2] & is_gap[:, 2:], 2)


def _extents(boxes: Boxes) -> Boxes:
    """For each side, the width or height that it bounds."""
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _look(backend: Backend, view: View, canvas: NDArray[np.uint8], boxes: Boxes) -> tuple[Boxes, Boxes]:
    """What the stage makes of boxes in one view, in the image's pixels."""
    shown, sizes = view.to_canvas(boxes), np.array([view.size], np.int64)
    parts = [
        backend.refine(canvas[None], sizes, shown[None, first : first + MOST_BOXES].astype(np.float32))
        for first in range(0, len(boxes), MOST_BOXES)
    ]
    found, confidence = (np.concatenate(field, 1)[0].astype(np.float64) for field in zip(*parts, strict=True))
    confidence[_are_blank(canvas[: view.size[0], : view.size[1]], shown)] = 0
    return view.to_image(found), confidence[:, [2, 1, 0, 3]] if view.flipped else confidence


def _are_blank(pixels: NDArray[np.uint8], boxes: Boxes) -> list[bool]:
    """Whether there is nothing to see in or near each box. The stage has learnt that there always is, and guesses."""
    reach = _extents(boxes) * NEARBY + 2
    regions = (boxes + reach * _OUTWARD).clip(0).astype(int).tolist()
    return [cv2.meanStdDev(pixels[top:bottom, left:right])[1].max() < BLANK for left, top, right, bottom in regions]


def _on_edges(image: NDArray[np.uint8], boxes: Boxes, sure: NDArray[np.bool_]) -> Boxes:
    extents = (boxes[:, 2:] - boxes[:, :2]).clip(0)
    reaches = (EDGE_REACH * np.sqrt(extents.prod(1, keepdims=True))).clip(LEAST_EDGE_REACH)
    reaches = np.minimum(reaches, extents / 4)
    placed = boxes.copy()
    for row in np.flatnonzero((extents > 0).all(1) & sure.any(1)).tolist():
        edges = np.array(
            [nearest_edge(image, boxes[row].tolist(), side, reaches[row].tolist()) for side in range(4)], float
        )
        # One or two clean sides are common by chance in a photo, where the labels' convention is the better guide.
        if np.isfinite(edges).sum() >= LEAST_CLEAN_SIDES:
            placed[row] = np.where(np.isfinite(edges) & sure[row], edges, boxes[row])
    return placed
