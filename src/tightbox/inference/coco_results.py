"""COCO's results format, and the ids that tie its rows to a dataset."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import read_dataset
from tightbox.datasets.parsing import LabelError, read_json
from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.inference.sources import absolute, as_text
from tightbox.spec import ModelSpec

logger = logging.getLogger(__name__)

Id = int | str
Parsed = TypeVar("Parsed")

PIXEL_DECIMALS = 3
SCORE_DECIMALS = 6


class CocoResult(msgspec.Struct, omit_defaults=True, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]  # left, top, width, height
    score: float
    file_name: str | None = None
    category_name: str | int | None = None


class _Image(msgspec.Struct):
    id: Id
    file_name: str


class _Category(msgspec.Struct):
    id: Id
    name: str | int


class _ImageInfo(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []


def read_expected(path: Path, shape: type[Parsed], expected: str) -> Parsed:
    try:
        return read_json(str(path), shape)
    except LabelError as error:
        raise TightboxError(f"{path} {error.cause} It should be {expected}.") from error


def rounded(values: NDArray[Any], decimals: int) -> NDArray[np.float64]:
    return values.astype(np.float64).round(decimals)


def coco_columns(found: Detections) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Boxes as xywh and their scores, rounded as files hold them, so that a saved file scores as its model did."""
    boxes = rounded(found.boxes, PIXEL_DECIMALS)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes.round(PIXEL_DECIMALS), rounded(found.scores, SCORE_DECIMALS)


def match_classes(model_names: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """For each of the model's classes, the index in `names` of the same name; case matters only between rivals."""
    if list(model_names) == list(names):
        return list(range(len(names)))
    exact = {name: index for index, name in enumerate(names)}
    loose = {name.strip().casefold(): index for name, index in exact.items() if name not in model_names}
    matches = [exact.get(name, loose.get(name.strip().casefold())) for name in model_names]
    foreign = [name for name, match in zip(model_names, matches, strict=True) if match is None]
    if len(foreign) == len(model_names):
        raise TightboxError(
            f"The model's classes ({some(model_names)}) and the dataset's ({some(names)}) have no name in common. "
            "Use a model trained on these classes, or rename them in the dataset."
        )
    if foreign:
        logger.info("The dataset has no class called %s; those detections are left out.", some(foreign))
    return matches


def some(values: Sequence[object], most: int = 5) -> str:
    """The first few values, for a message."""
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more


def match_files(paths: Sequence[PurePath], listed: Sequence[PurePath]) -> dict[int, int]:
    """Pair places in `paths` with places in `listed` that have the same file name and the most folders in common."""
    by_name = defaultdict(list)
    for place, path in enumerate(listed):
        by_name[path.name.casefold()].append(place)
    pairs = [
        (_common_tail(path, listed[theirs]), ours, theirs)
        for ours, path in enumerate(paths)
        for theirs in by_name.get(path.name.casefold(), ())
    ]
    matches: dict[int, int] = {}
    our_best: dict[int, int] = {}
    their_best: dict[int, int] = {}
    for length, ours, theirs in sorted(pairs, reverse=True):
        if our_best.get(ours, 0) > length or their_best.get(theirs, 0) > length:
            continue
        if ours in our_best or theirs in their_best:
            raise TightboxError(
                f"Several images are called {paths[ours].name}, and their folders don't tell which is which. "
                "Keep the images in the folders that the dataset gives, and name one split at a time."
            )
        matches[ours], our_best[ours], their_best[theirs] = theirs, length, length
    return matches


def _common_tail(first: PurePath, second: PurePath) -> int:
    same = [a.casefold() == b.casefold() for a, b in zip(first.parts[::-1], second.parts[::-1], strict=False)]
    return [*same, False].index(False)


@dataclass(frozen=True)
class CocoIds:
    """The id of each image, and of each of the model's classes (None for one that the dataset lacks)."""

    images: dict[Path, Id]
    categories: Sequence[Id | None]
    with_names: bool = False  # of the file and the class, where the ids are no dataset's

    @classmethod
    def from_names(cls, images: Sequence[Path], spec: ModelSpec) -> "CocoIds":
        """Without a dataset, images go by their names, as numbers where they are numbers."""
        stems = [as_text(Path(image.stem)) for image in images]
        ids: list[Id] = [int(stem) if stem.isdecimal() else stem for stem in stems]
        if len(set(ids)) < len(ids):
            ids = [as_text(image) for image in images]
        return cls(dict(zip(images, ids, strict=True)), spec.category_ids, with_names=True)

    @classmethod
    def from_dataset(cls, images: Sequence[Path], spec: ModelSpec, data: Path) -> "CocoIds":
        """The ids in a dataset or a COCO file, which needs no annotations. Images that it lacks get none."""
        listed, ids, names, category_ids = _read_ids(data)
        matches = match_files([absolute(image) for image in images], listed)
        if not matches:
            raise TightboxError(
                f"None of the images, such as {images[0]}, is listed in {data}, "
                f"which has {some([path.name for path in listed], 3)}. Name the dataset that they belong to."
            )
        image_ids = {image: ids[matches[place]] for place, image in enumerate(images) if place in matches}
        repeated = [image_id for image_id, count in Counter(image_ids.values()).items() if count > 1]
        if repeated:
            raise TightboxError(f"{data} uses image id {repeated[0]} more than once. Predict one split at a time.")
        if len(matches) < len(images):
            logger.info("Passing over %d images that %s does not list.", len(images) - len(matches), data)
        if not names:
            return cls(image_ids, spec.category_ids)
        classes = match_classes(spec.names, names)
        return cls(image_ids, [None if index is None else category_ids[index] for index in classes])

    def rows(self, image: Path, found: Detections) -> list[CocoResult]:
        boxes, scores = coco_columns(found)
        file_name = as_text(image) if self.with_names else None
        return [
            CocoResult(self.images[image], category, box, score, file_name, file_name and found.names[label])
            for box, score, label in zip(boxes.tolist(), scores.tolist(), found.labels.tolist(), strict=True)
            if (category := self.categories[label]) is not None
        ]


def _read_ids(data: Path) -> tuple[Sequence[PurePath], Sequence[Id], Sequence[str], Sequence[Id]]:
    """Image paths and their ids; class names and their ids."""
    if data.is_file() and data.suffix.lower() == ".json":
        info = read_expected(data, _ImageInfo, "a COCO file with a list of `images`")
        paths = [PurePath(image.file_name.replace("\\", "/")) for image in info.images]
        names = [str(category.name) for category in info.categories]
        return paths, [image.id for image in info.images], names, [category.id for category in info.categories]
    dataset = read_dataset(data)
    samples = {absolute(sample.path): sample.id for split in dataset.splits.values() for sample in split}
    return list(samples), list(samples.values()), dataset.names, dataset.category_ids
