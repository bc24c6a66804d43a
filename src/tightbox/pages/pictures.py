"""A picture with boxes over it, for the `show` macro of `picture.html`."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_JPEG_QUALITY = 75


@dataclass(frozen=True)
class Outline:
    box: Sequence[float]  # xyxy in the whole image's pixels
    color: Literal["green", "blue", "red", "yellow", "white"]
    caption: str = ""
    dashed: bool = False


@dataclass(frozen=True)
class Picture:
    """The boxes stay vectors, so they are sharp and exact to a fraction of a pixel at any zoom."""

    uri: str
    left: int  # these four are the part of the image that is shown, in its pixels
    top: int
    width: int
    height: int
    outlines: list[Outline]


def picture(
    image: NDArray[np.uint8], outlines: Iterable[Outline], window: Sequence[float] | None = None, side: int = 640
) -> Picture:
    """An RGB image, or the xyxy `window` of it, as a JPEG of at most `side` pixels. Later outlines lie on top."""
    rows, columns = image.shape[:2]
    x1, y1, x2, y2 = (0, 0, columns, rows) if window is None else window
    left, top = min(max(math.floor(x1), 0), columns - 1), min(max(math.floor(y1), 0), rows - 1)
    pixels = image[top : max(math.ceil(y2), top + 1), left : max(math.ceil(x2), left + 1)]
    height, width = pixels.shape[:2]
    if (scale := side / max(height, width)) < 1:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=_JPEG_QUALITY)
    uri = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    return Picture(uri, left, top, width, height, list(outlines))
