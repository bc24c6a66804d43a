"""Find the same picture under several names."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

_SIDE = 32
_TOLERANCE = 3  # grey levels by which saving or scaling a picture again moves a cell of its thumbnail


def identical_files(paths: Sequence[str]) -> list[list[int]]:
    """Groups of positions whose files hold the same bytes. Only files of equal length are opened."""
    groups = [list(range(len(paths)))]
    for fingerprint in (os.path.getsize, _middle_bytes, _digest):
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for position in group:
                try:
                    alike[number, fingerprint(paths[position])].append(position)
                except OSError:
                    continue  # reported as missing or damaged
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _middle_bytes(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        file.seek(os.fstat(file.fileno()).st_size // 2)
        return hash(file.read(4096))


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def thumbnail(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def look_alikes(queries: NDArray[np.uint8], known: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """For each thumbnail in `queries` that has one, a thumbnail in `known` that differs by no more than noise."""

    def coarse(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
        return thumbnails.reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4).mean((2, 4), dtype=np.float32).reshape(-1, 16)

    # Brightness, then a 4 x 4 grid, leave few pairs to compare in full.
    grids = coarse(known)
    order = np.argsort(grids.mean(1))
    grids, brightness = grids[order], grids.mean(1)[order]
    for position, grid in enumerate(coarse(queries)):
        start, stop = np.searchsorted(brightness, grid.mean() + np.array([-1, 1]))
        distances = np.abs(grids[start:stop] - grid).max(1)
        nearest = np.argsort(distances)[:64]
        candidates = order[start + nearest[distances[nearest] <= _TOLERANCE]]
        differences = np.abs(known[candidates].astype(np.int16) - queries[position]).max((1, 2))
        if len(candidates) and differences.min() <= _TOLERANCE < np.ptp(queries[position]):
            yield position, int(candidates[differences.argmin()])
