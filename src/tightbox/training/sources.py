"""The training images at the scale that the model will see them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Split
from tightbox.images import read_image
from tightbox.inference.resizing import fitted_size, resize
from tightbox.spec import ModelSpec
from tightbox.training.cache import DEFAULT_BYTES, ImageCache


class Picture(NamedTuple):
    pixels: NDArray[np.uint8]  # [h, w, 3]
    boxes: NDArray[np.float32]  # [G, 4]
    labels: NDArray[np.int64]  # [G]
    crowd: NDArray[np.bool_]  # [G]


class Sources:
    def __init__(self, split: Split, spec: ModelSpec, cache_bytes: int = DEFAULT_BYTES, enlarge: bool = True) -> None:
        self.split, self.preprocessing = split, spec.preprocessing
        self.sizes = np.array([fitted_size(height, width, spec.preprocessing) for height, width in split.sizes])
        if not enlarge:
            self.sizes = np.minimum(self.sizes, split.sizes)
        self.ratios = np.tile((self.sizes / split.sizes)[:, ::-1], 2).astype(np.float32)
        self.cache = ImageCache(self._read, self.sizes, cache_bytes)

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Picture:
        objects = self.split[index].objects
        return Picture(self.cache[index], objects.boxes * self.ratios[index], objects.labels, objects.crowd)

    def object_sizes(self) -> NDArray[np.float32]:
        """Every object's [width, height] at this scale."""
        boxes = (self.split.boxes * np.repeat(self.ratios, self.split.counts, axis=0))[~self.split.crowd]
        return boxes[:, 2:] - boxes[:, :2]

    def _read(self, index: int) -> NDArray[np.uint8]:
        height, width = self.sizes[index]
        return resize(read_image(self.split[index].path), (int(height), int(width)), self.preprocessing.antialias)
