"""Areas and overlaps of xyxy boxes. Leading axes broadcast."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[Any]


def area(boxes: Boxes) -> NDArray[Any]:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def intersection(first: Boxes, second: Boxes) -> Boxes:
    """The box common to both, which has no area where they are apart."""
    return np.concatenate(
        [np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])], axis=-1
    )


def iou(first: Boxes, second: Boxes) -> NDArray[Any]:
    common = area(intersection(first, second))
    return common / np.maximum(area(first) + area(second) - common, 1e-9)
