"""A dataset in memory: flat arrays for each split, from which samples are made on access."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

SPLIT_NAMES = ("train", "val", "test")
IMAGE_FAULTS = ("missing image", "damaged image")  # kinds of problem whose `file` is an image that cannot be used


class Problem(Struct, frozen=True, gc=False):
    """An error stops training. A notice tells of something that was mended, left out or is worth a look."""

    severity: Literal["error", "notice"]
    kind: str
    file: str
    message: str
    split: str | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image, or of a whole split."""

    exact_boxes: NDArray[np.float64]  # [N, 4] xyxy in the upright image's pixels
    labels: NDArray[np.int64]  # [N] positions in `Dataset.names`
    crowd: NDArray[np.bool_]  # [N] `iscrowd` or `difficult`: neither object nor background
    areas: NDArray[np.float64]  # [N] a COCO file's own `area`, else the box's
    ids: NDArray[np.int64]  # [N] a COCO file's own annotation ids, else numbers from 1

    @property
    def boxes(self) -> NDArray[np.float32]:
        """[N, 4] xyxy, as a new array."""
        return self.exact_boxes.astype(np.float32)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Objects":
        return Objects(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `id` is the label file's own, else the file's name where all are numbers, else a count from 1."""

    path: Path
    width: int
    height: int
    id: int | str
    objects: Objects


@dataclass(frozen=True, eq=False, repr=False)
class Split(Sequence[Sample]):
    """A sequence of samples that holds no Python object per image, so forked workers share its memory.

    `objects` are fit to train on: clipped to the image, without empty boxes or duplicates. To score, use `truth`.
    """

    encoded_paths: NDArray[np.bytes_]  # [I]
    ids: NDArray[Any]  # [I] integers, or strings where a COCO file has those
    sizes: NDArray[np.int64]  # [I, 2] upright (height, width). (1, 1) if unknown, so fractions stay fractions
    offsets: NDArray[np.int64]  # [I + 1] image i owns objects[offsets[i]:offsets[i + 1]]
    objects: Objects
    unmended: "Split | None" = None

    @property
    def truth(self) -> "Split":
        """The same images with the boxes to score against, which are `objects.exact_boxes` and `objects.areas`.

        COCO's tools score every annotation as it is written, so for a COCO dataset these are unclipped and
        include empty boxes and duplicates. For other formats they are the mended boxes.
        """
        return self if self.unmended is None else self.unmended

    @property
    def paths(self) -> list[str]:
        return [os.fsdecode(path) for path in self.encoded_paths.tolist()]

    @property
    def boxes(self) -> NDArray[np.float32]:
        return self.objects.boxes

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.objects.labels

    @property
    def crowd(self) -> NDArray[np.bool_]:
        return self.objects.crowd

    @property
    def counts(self) -> NDArray[np.int64]:
        """[I] objects in each image."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> NDArray[np.int64]:
        """[N] the position of each object's image."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def has_size(self) -> NDArray[np.bool_]:
        """[I] False where neither an image nor its labels give a size."""
        return self.sizes.max(1, initial=0) > 1

    def class_counts(self, classes: int) -> NDArray[np.int64]:
        """[classes] objects of each class, without crowds."""
        return np.bincount(self.labels[~self.crowd], minlength=classes)

    def subset(self, indices: ArrayLike) -> "Split":
        """The images at these positions, or under this mask, with their ids unchanged."""
        chosen = np.asarray(indices)
        images = np.arange(len(self))[chosen if chosen.size else slice(0)]
        counts = self.counts[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[images] - offsets[:-1], counts)
        unmended = None if self.unmended is None else self.unmended.subset(images)
        return Split(
            self.encoded_paths[images], self.ids[images], self.sizes[images], offsets, self.objects[rows], unmended
        )

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Split": ...
    def __getitem__(self, index: int | slice) -> "Sample | Split":
        if isinstance(index, slice):
            return self.subset(np.arange(len(self))[index])
        position = range(len(self))[index]
        height, width = self.sizes[position].tolist()
        objects = self.objects[self.offsets[position] : self.offsets[position + 1]]
        return Sample(Path(os.fsdecode(self.encoded_paths[position])), width, height, self.ids.item(position), objects)

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"Split({len(self)} images, {len(self.objects)} boxes)"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What `read_dataset` gives. `category_ids[label]` is the user's own id of the class `names[label]`."""

    names: list[str]
    category_ids: list[int]
    format: str
    root: Path
    splits: dict[str, Split]
    problems: list[Problem]

    def __repr__(self) -> str:
        return f"Dataset({self.format}, {len(self.names)} classes, {self.splits})"
