"""Boxes as users have them: arrays, lists, tensors, and the results of tightbox, supervision and Ultralytics.

The other libraries' types are known by their attributes, so neither is imported.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets.draft import MAX_FRACTION, UNNAMED_CLASS
from tightbox.datasets.parsing import MAX_CLASSES
from tightbox.detections import Detections
from tightbox.errors import TightboxError

_FORM = "Give each box as x1, y1, x2, y2 in the image's pixels"


class GivenBoxes(NamedTuple):
    boxes: NDArray[np.float64]
    scores: NDArray[np.float32] | None
    labels: NDArray[np.int64]
    names: Sequence[str]


def read_boxes(given: Any, height: int, width: int) -> GivenBoxes:
    """Check the boxes of an image of this size, and keep the scores and classes that they come with."""
    if isinstance(given, list | tuple) and len(given) == 1 and hasattr(given[0], "orig_shape"):
        given = given[0]  # Ultralytics gives a list even for one image
    if isinstance(given, Detections):
        return GivenBoxes(_corners(given.boxes, height, width), given.scores.copy(), given.labels.copy(), given.names)
    if hasattr(given, "orig_shape"):
        return _from_ultralytics(given, height, width)
    if hasattr(given, "xyxy") and hasattr(given, "class_id"):
        return _from_supervision(given, height, width)
    boxes = _corners(given, height, width)
    return GivenBoxes(boxes, None, np.zeros(len(boxes), np.int64), (UNNAMED_CLASS,))


def look_like_fractions(values: NDArray[np.float64]) -> bool:
    return bool(values.any() and np.abs(values).max() <= MAX_FRACTION)


def _from_ultralytics(given: Any, height: int, width: int) -> GivenBoxes:
    """`Results`, or its `boxes`, which have no names."""
    if (found := getattr(given, "boxes", given)) is None or not hasattr(found, "xyxy"):
        raise TightboxError("These Ultralytics results have no upright boxes. Give the results of a detection model.")
    if tuple(given.orig_shape) != (height, width):
        raise TightboxError(
            f"These results are of a {given.orig_shape[1]}x{given.orig_shape[0]} image, but this one is "
            f"{width}x{height}. Give the image that they were found in."
        )
    classes = _classes(_numbers(found.cls), dict(getattr(given, "names", {})))
    return GivenBoxes(_corners(found.xyxy, height, width), _numbers(found.conf).astype(np.float32), *classes)


def _from_supervision(given: Any, height: int, width: int) -> GivenBoxes:
    boxes = _corners(given.xyxy, height, width)
    names = [str(name) for name in getattr(given, "data", {}).get("class_name", ())]
    if given.class_id is not None:
        ids = _numbers(given.class_id)
    else:
        names = names or [UNNAMED_CLASS] * len(boxes)
        ids = np.unique(names, return_inverse=True)[1].astype(np.float64)
    scores = None if given.confidence is None else _numbers(given.confidence).astype(np.float32)
    return GivenBoxes(boxes, scores, *_classes(ids, dict(zip(ids.tolist(), names, strict=False))))


def _classes(ids: NDArray[np.float64], known: dict[Any, str]) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """The ids stay the labels. A class without a name goes by its number."""
    if not ((ids >= 0) & (ids < MAX_CLASSES)).all():
        raise TightboxError(f"Class ids must lie between 0 and {MAX_CLASSES:,}. Give the boxes alone (`.xyxy`).")
    count = int(max([ids.max(initial=-1), *known])) + 1
    return ids.astype(np.int64), tuple(known.get(label, str(label)) for label in range(count))


def _numbers(values: Any) -> NDArray[np.float64]:
    """By way of a list, which a tensor gives on any device and with any gradient."""
    try:
        return np.array(_as_lists(values), np.float64)
    except (TypeError, ValueError) as error:
        raise TightboxError(f"This {type(values).__name__} is not a table of numbers. {_FORM}.") from error


def _as_lists(values: Any) -> Any:
    if isinstance(values, Detections):  # NumPy would unpack it without end
        raise TightboxError("Give one Detections, not a list of them. `Detections.concatenate` joins several.")
    if isinstance(values, list | tuple):
        return list(map(_as_lists, values))
    return values.tolist() if hasattr(values, "tolist") else values


def _corners(given: Any, height: int, width: int) -> NDArray[np.float64]:
    boxes = _numbers(given)
    if boxes.size and (boxes.ndim not in (1, 2) or boxes.shape[-1] != 4):
        raise TightboxError(f"Boxes need the shape [N, 4], not {list(boxes.shape)}. {_FORM}.")
    boxes = boxes.reshape(-1, 4)
    if len(rows := np.flatnonzero(~np.isfinite(boxes).all(1))):
        raise TightboxError(f"Box {rows[0]} is {boxes[rows[0]].tolist()}, but each side must be a finite number.")
    if min(height, width) > 16 and look_like_fractions(boxes):
        raise TightboxError(f"The boxes look like fractions of the image. {_FORM}: multiply by {width} and {height}.")
    # Swapping the corners would hide the usual cause.
    if len(rows := np.flatnonzero((boxes[:, 2:] < boxes[:, :2]).any(1))):
        raise TightboxError(
            f"Box {rows[0]} is {boxes[rows[0]].tolist()}, which ends before it starts. {_FORM}; "
            "if these are x, y, width and height, add x and y to the last two."
        )
    return boxes
