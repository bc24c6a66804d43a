"""Batches as a pure function of the seed and the step, and a loader that keeps ahead of training."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tightbox.inference.threads import map_ahead
from tightbox.nn.detector import Targets
from tightbox.training.sources import Picture

Augment = Callable[[int, np.random.Generator, bool], Picture]
ORDER_STREAM, AUGMENT_STREAM = 0, 1
MOST_WORKERS = 12


class Batch(NamedTuple):
    images: Tensor
    sizes: Tensor
    targets: Targets

    def to(self, device: torch.device) -> "Batch":
        images, sizes, *targets = (
            part.to(device, non_blocking=device.type == "cuda") for part in (*self[:2], *self.targets)
        )
        return Batch(images, sizes, Targets(*targets))


class Request(NamedTuple):
    positions: range  # in the endless sequence of shuffled epochs
    calm: bool


class Batches(Dataset[Batch]):
    def __init__(self, augment: Augment, images: int, multiple: int, seed: int) -> None:
        self.augment, self.images, self.multiple, self.seed = augment, images, multiple, seed

    def __getitem__(self, request: Request) -> Batch:
        pictures, seeds = [], []
        for position in request.positions:
            epoch, place = divmod(position, self.images)
            random = np.random.default_rng([self.seed, AUGMENT_STREAM, position])
            seeds.append(int(random.integers(2**32)))
            pictures.append(self.augment(int(_order(self.seed, epoch, self.images)[place]), random, request.calm))
        return collate(pictures, seeds, self.multiple)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, ORDER_STREAM, epoch]).permutation(images)


def collate(pictures: Sequence[Picture], seeds: Sequence[int], multiple: int) -> Batch:
    sizes = np.array([picture.pixels.shape[:2] for picture in pictures])
    images = np.zeros((len(pictures), *(-(-sizes.max(0) // multiple) * multiple), 3), np.uint8)
    shape = len(pictures), max(1, *(len(picture.boxes) for picture in pictures))
    boxes = np.tile(np.array([0, 0, 8, 8], np.float32), (*shape, 1))
    labels, valid, crowd = np.zeros(shape, np.int64), np.zeros(shape, bool), np.zeros(shape, bool)
    for row, (picture, (height, width)) in enumerate(zip(pictures, sizes, strict=True)):
        images[row, :height, :width] = picture.pixels
        filled = row, slice(len(picture.boxes))
        boxes[filled], labels[filled] = picture.boxes, picture.labels
        valid[filled], crowd[filled] = ~picture.crowd, picture.crowd
    targets = Targets(*(torch.from_numpy(field) for field in (boxes, labels, valid, crowd, np.array(seeds))))
    return Batch(torch.from_numpy(images), torch.from_numpy(sizes), targets)


def default_workers(device: torch.device) -> int:
    """Only a GPU outruns loading threads, and only on Linux can workers share the cache by forking."""
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    return min(MOST_WORKERS, len(os.sched_getaffinity(0)) - 1)


def load(batches: Batches, requests: Iterable[Request], workers: int) -> Generator[Batch]:
    """Yield the requested batches, made ahead of time by worker processes or else by threads."""
    if workers:
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            pin_memory=torch.cuda.is_available(),
            multiprocessing_context="fork",
            worker_init_fn=lambda _: cv2.setNumThreads(0),
        )
    else:
        yield from map_ahead(batches.__getitem__, requests)
