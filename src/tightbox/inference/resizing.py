"""Scaling an image to a network's size. Edges map to edges, so a box scales by the ratio of the sizes alone."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.spec import Preprocessing


def fitted_size(height: int, width: int, preprocessing: Preprocessing) -> tuple[int, int]:
    """The largest (height, width) of the same shape within the model's long and short sides."""
    scale = preprocessing.long_side / max(height, width)
    if preprocessing.short_side is not None:
        scale = min(scale, preprocessing.short_side / min(height, width))
    return scaled_size(height, width, scale)


def scaled_size(height: int, width: int, scale: float) -> tuple[int, int]:
    return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))


def resize(image: NDArray[np.uint8], size: tuple[int, int], antialias: bool = True) -> NDArray[np.uint8]:
    """Scale to `size` (height, width); an image of that size is returned as it is.

    With `antialias`, every pixel counts however far the image shrinks: a bilinear step of less than 2x is
    followed by exact halvings, which is several times faster than OpenCV's area filter at an uneven ratio.
    """
    height, width = size
    ratio = min(image.shape[0] // height, image.shape[1] // width)
    halvings = max(0, ratio.bit_length() - 1) if antialias else 0
    for level in range(halvings, -1, -1):
        if image.shape[:2] != (height << level, width << level):
            # At exactly half the size, bilinear is the mean of each 2x2 block.
            scaled = cv2.resize(image, (width << level, height << level), interpolation=cv2.INTER_LINEAR)
            image = cast(NDArray[np.uint8], scaled)
    return image
