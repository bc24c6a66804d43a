"""Decoded training images, kept in a block of bounded size that loader processes share."""

import mmap
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

DEFAULT_BYTES = 2**30
MOST_LOCKS = 64


def _shared_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """An anonymous map stays shared across a fork, where an array would be copied by every worker that wrote to it."""
    return np.frombuffer(mmap.mmap(-1, (count + 1) * np.dtype(dtype).itemsize), dtype)[:count]


class ImageCache:
    """Remembers as many of the images as fit. Pages are committed only when an image is first read."""

    def __init__(
        self, read: Callable[[int], NDArray[np.uint8]], sizes: NDArray[np.int64], limit: int = DEFAULT_BYTES
    ) -> None:
        self.read, self.sizes = read, sizes
        ends = np.cumsum(sizes.prod(1) * 3)
        self.bounds = np.concatenate([[0], ends[ends <= limit]])
        self.pixels = _shared_zeros(int(self.bounds[-1]), np.uint8)
        self.filled = _shared_zeros(len(self.bounds), np.bool_)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        if index + 1 >= len(self.bounds):
            return self.read(index)
        slot = self.pixels[self.bounds[index] : self.bounds[index + 1]].reshape(*self.sizes[index], 3)
        if not self.filled[index]:
            slot[:] = self.read(index)
            self.filled[index] = True
        return slot


class BundleCache:
    """Remembers the bundles of tiles that were used last. One thread or process reads a bundle for all."""

    def __init__(
        self, read: Callable[[int], Sequence[NDArray[np.uint8]]], slots: int, tiles: int, tile_bytes: int
    ) -> None:
        self.read = read
        self.pixels = _shared_zeros(slots * tiles * tile_bytes, np.uint8).reshape(slots, tiles, tile_bytes)
        self.promised, self.held, self.used = (_shared_zeros(slots, np.int64) for _ in range(3))
        self.promised[:] = self.held[:] = -1
        self.table_lock = multiprocessing.Lock()
        self.slot_locks = [multiprocessing.Lock() for _ in range(min(slots, MOST_LOCKS))]

    def tile(self, bundle: int, place: int, size: tuple[int, int]) -> NDArray[np.uint8]:
        with self.table_lock:
            (found,) = np.nonzero(self.promised == bundle)
            slot = int(found[0] if len(found) else self.used.argmin())
            self.promised[slot], self.used[slot] = bundle, self.used.max() + 1
        with self.slot_locks[slot % len(self.slot_locks)]:
            if self.held[slot] != bundle:
                for row, pixels in zip(self.pixels[slot], self.read(bundle), strict=False):
                    row[: pixels.size].reshape(pixels.shape)[:] = pixels
                self.held[slot] = bundle
            return self.pixels[slot, place, : size[0] * size[1] * 3].reshape(*size, 3).copy()
