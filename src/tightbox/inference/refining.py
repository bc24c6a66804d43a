"""Tightening any boxes with SABL's stage: look at each, keep the sides that are sure, finish on the pixels."""

import numpy as np
from numpy.typing import NDArray

from tightbox.architectures import TightArchitecture
from tightbox.errors import TightboxError
from tightbox.inference.backend import Backend
from tightbox.inference.closeups import closeups
from tightbox.inference.edges import nearest_edge
from tightbox.inference.views import View
from tightbox.spec import ModelSpec

SURE = 0.6  # the confidence from which a side is moved
MOST_BOXES = 512  # in one call of the backend, which bounds its memory
LEAST_SHRINK = 2.0  # how far an image must be scaled down for the model before its own pixels tell more
EDGE_REACH = 0.05  # of the box
EDGE_REACH_LIMITS = (1.0, 4.0)  # in pixels of the scaled-down image. A wider gap is the labels' own convention

Boxes = NDArray[np.float64]


def require_refiner(spec: ModelSpec) -> None:
    if not (isinstance(spec.architecture, TightArchitecture) and spec.architecture.sabl):
        raise TightboxError(
            f"This {spec.name} model has no SABL stage that takes boxes from elsewhere, so it cannot refine. "
            "Use a tight model that was trained with sabl=true, such as the bundled tight-s."
        )


def refine_boxes(backend: Backend, spec: ModelSpec, image: NDArray[np.uint8], boxes: Boxes) -> tuple[Boxes, Boxes]:
    """Tighten [N, 4] finite xyxy boxes; also returns each side's confidence.

    A box that has no area in the image comes back as it is, with confidence 0. The others are clipped to the image.
    """
    height, width = image.shape[:2]
    clipped = boxes.clip(0, [width, height] * 2)
    visible = (clipped[:, 2:] > clipped[:, :2]).all(1)
    refined, confidence = boxes.copy(), np.zeros_like(boxes)
    if visible.any():
        refined[visible], confidence[visible] = _refine_visible(backend, spec, image, clipped[visible])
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
    if (shrink := max(height, width) / spec.preprocessing.long_side) >= LEAST_SHRINK:
        sides = _on_edges(image, sides, sure, shrink)
    # The stage widens a hairline box to search it, so a side that moves can pass one that stays.
    crossed = np.tile(sides[:, 2:] <= sides[:, :2], 2)
    return np.where(crossed, boxes, sides), confidence * ~crossed


def _look(backend: Backend, view: View, canvas: NDArray[np.uint8], boxes: Boxes) -> tuple[Boxes, Boxes]:
    """What the stage makes of boxes in one view, in the image's pixels."""
    shown, sizes = view.to_canvas(boxes).astype(np.float32), np.array([view.size], np.int64)
    parts = [
        backend.refine(canvas[None], sizes, shown[None, first : first + MOST_BOXES])
        for first in range(0, len(boxes), MOST_BOXES)
    ]
    found, confidence = (np.concatenate(field, 1)[0].astype(np.float64) for field in zip(*parts, strict=True))
    return view.to_image(found), confidence[:, [2, 1, 0, 3]] if view.flipped else confidence


def _on_edges(image: NDArray[np.uint8], boxes: Boxes, sure: NDArray[np.bool_], shrink: float) -> Boxes:
    extents = boxes[:, 2:] - boxes[:, :2]
    reaches = (extents * EDGE_REACH).clip(*np.multiply(EDGE_REACH_LIMITS, shrink))
    reaches = np.minimum(reaches, extents / 4)
    placed = boxes.copy()
    for row, side in np.argwhere(sure & (extents > 0).all(1, keepdims=True)).tolist():
        if (edge := nearest_edge(image, boxes[row].tolist(), side, reaches[row].tolist())) is not None:
            placed[row, side] = edge
    return placed
