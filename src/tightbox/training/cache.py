"""Decoded training images, kept in a block of bounded size that loader processes share."""

import mmap
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

DEFAULT_BYTES = 2**30


class ImageCache:
    """Remembers as many of the images as fit. Pages are committed only when an image is first read."""

    def __init__(
        self, read: Callable[[int], NDArray[np.uint8]], sizes: NDArray[np.int64], limit: int = DEFAULT_BYTES
    ) -> None:
        self.read, self.sizes = read, sizes
        ends = np.cumsum(sizes.prod(1) * 3)
        self.bounds = np.concatenate([[0], ends[ends <= limit]])
        # An anonymous map stays shared across a fork, where an array would be copied by every worker that wrote to it.
        self.pixels = np.frombuffer(mmap.mmap(-1, int(self.bounds[-1]) + 1), np.uint8)
        self.filled = np.frombuffer(mmap.mmap(-1, len(self.bounds)), np.bool_)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        if index + 1 >= len(self.bounds):
            return self.read(index)
        slot = self.pixels[self.bounds[index] : self.bounds[index + 1]].reshape(*self.sizes[index], 3)
        if not self.filled[index]:
            slot[:] = self.read(index)
            self.filled[index] = True
        return slot
