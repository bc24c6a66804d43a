"""Batches as a pure function of the seed and the step, and a loader that keeps ahead of training."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tightbox.inference.threads import map_ahead
from tightbox.nn.detector import Targets
from tightbox.training.signals import STOP_SIGNALS
from tightbox.training.sources import Picture

ORDER_STREAM, AUGMENT_STREAM = 0, 1
MOST_WORKERS = 12


class Phase(NamedTuple):
    """Where in the run a picture is made."""

    epoch: int = 0
    calm: bool = False


Augment = Callable[[int, np.random.Generator, Phase], Picture]


class Batch(NamedTuple):
    images: Tensor
    sizes: Tensor
    targets: Targets

    def to(self, device: torch.device) -> "Batch":
        images, sizes, *targets = (
            part.to(device, non_blocking=device.type == "cuda") for part in (*self[:2], *self.targets)
        )
        return Batch(images, sizes, Targets(*targets))

    def parts(self, count: int) -> list["Batch"]:
        """The batch in `count` pieces of nearly equal size."""
        fields = (field.tensor_split(count) for field in (*self[:2], *self.targets))
        return [Batch(images, sizes, Targets(*targets)) for images, sizes, *targets in zip(*fields, strict=True)]


class Request(NamedTuple):
    positions: range  # in the endless sequence of shuffled epochs
    calm: bool


class Batches(Dataset[Batch]):
    """`images` is the length of an epoch."""

    def __init__(self, augment: Augment, images: int, multiple: int, seed: int) -> None:
        self.augment, self.images, self.multiple, self.seed = augment, images, multiple, seed

    def __getitem__(self, request: Request) -> Batch:
        pictures, seeds = [], []
        for position in request.positions:
            random = np.random.default_rng([self.seed, AUGMENT_STREAM, position])
            seeds.append(int(random.integers(2**32)))
            epoch, place = divmod(position, self.images)
            pictures.append(self.picture(place, random, Phase(epoch, request.calm)))
        return collate(pictures, seeds, self.multiple)

    def picture(self, place: int, random: np.random.Generator, phase: Phase) -> Picture:
        return self.augment(int(self._order(phase.epoch)[place]), random, phase)

    def shuffle(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self.seed, ORDER_STREAM, epoch]).permutation(self.images)

    @cached_property
    def _order(self) -> Callable[[int], NDArray[np.int64]]:
        return lru_cache(maxsize=2)(self.shuffle)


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


def default_workers(device: torch.device, processes: int = 1) -> int:
    """For each of a machine's training processes. Only a GPU outruns loading threads."""
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    return max(0, min(MOST_WORKERS, len(os.sched_getaffinity(0)) // processes - 1))


def load(batches: Batches, requests: Iterable[Request], workers: int, pin: bool = False) -> Generator[Batch]:
    """Yield the requested batches, made ahead of time by worker processes or else by threads.

    Workers share the cache and the labels by forking, which is safe on Linux alone.
    """
    if workers and sys.platform == "linux":
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            pin_memory=pin,
            multiprocessing_context="fork",
            worker_init_fn=_start_worker,
            prefetch_factor=2 if workers < 4 else 1,
        )
    else:
        yield from map_ahead(batches.__getitem__, requests)


def _start_worker(number: int) -> None:
    gc.freeze()  # a collection would write to, and so copy, every page of inherited objects
    cv2.setNumThreads(0)
    for stop in STOP_SIGNALS:  # sent to the whole job, while the last step still needs its batch
        signal.signal(stop, signal.SIG_IGN)
