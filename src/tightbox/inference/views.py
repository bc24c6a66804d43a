"""One look at an image: a window of it, scaled and perhaps mirrored, and the way back to the image's pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.detections import Detections
from tightbox.inference.resizing import fitted_size, resize, scaled_size
from tightbox.spec import Preprocessing


class Window(NamedTuple):
    """A part of an image, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left


@dataclass(frozen=True)
class View:
    window: Window
    size: tuple[int, int]  # (height, width) as the network sees it, before padding
    flipped: bool = False
    kept_sizes: tuple[float, float] = (0, np.inf)  # range of a box's sqrt(area) at that size

    def render(self, image: NDArray[np.uint8], preprocessing: Preprocessing) -> NDArray[np.uint8]:
        """The padded canvas for the network."""
        left, top, right, bottom = self.window
        scaled = resize(image[top:bottom, left:right], self.size, preprocessing.antialias)
        height, width = self.size
        multiple = preprocessing.multiple
        canvas = np.zeros((height + -height % multiple, width + -width % multiple, 3), np.uint8)
        canvas[:height, :width] = cv2.flip(scaled, 1) if self.flipped else scaled
        return canvas

    def restore(self, found: Detections) -> Detections:
        """Map detections on the canvas to the image, leaving out those with no area or outside `kept_sizes`."""
        height, width = self.size
        boxes = found.boxes.astype(np.float64).clip(0, [width, height, width, height])
        extents = (boxes[:, 2:] - boxes[:, :2]).clip(0)
        sizes = np.sqrt(extents[:, 0] * extents[:, 1])
        kept = (sizes > 0) & (sizes >= self.kept_sizes[0]) & (sizes <= self.kept_sizes[1])
        boxes = self.to_image(boxes[kept]).astype(np.float32)
        return Detections(boxes, found.scores[kept], found.labels[kept], found.names)

    def to_image(self, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
        """Map [N, 4] boxes from the canvas to the image."""
        return self._mirrored(boxes) * self._pixel_sizes + self.window[:2] * 2

    def to_canvas(self, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._mirrored((boxes - self.window[:2] * 2) / self._pixel_sizes)

    @property
    def _pixel_sizes(self) -> list[float]:
        height, width = self.window.size
        return [width / self.size[1], height / self.size[0]] * 2

    def _mirrored(self, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
        return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [self.size[1], 0] * 2 if self.flipped else boxes


def input_size(window: Window, preprocessing: Preprocessing, tile: int | None) -> tuple[int, int]:
    """The size at which the network sees a window. A tile cut short by the image keeps a full tile's scale."""
    if tile is None:
        return fitted_size(*window.size, preprocessing)
    return scaled_size(*window.size, fitted_size(tile, tile, preprocessing)[0] / tile)
