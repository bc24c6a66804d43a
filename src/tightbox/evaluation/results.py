"""The detections of a whole split, from a model or from a COCO results file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tightbox.datasets import Dataset, Split
from tightbox.datasets.draft import clean_name
from tightbox.errors import TightboxError
from tightbox.inference import Model
from tightbox.inference.coco_results import (
    CocoResult,
    Id,
    coco_columns,
    match_classes,
    match_files,
    read_expected,
    some,
)
from tightbox.inference.files import Progress
from tightbox.inference.outputs import json_list
from tightbox.inference.sources import absolute

logger = logging.getLogger(__name__)

RESULTS_FILE = "a COCO results file (image_id, category_id, bbox and score), as `tightbox predict --format coco` writes"


@dataclass(frozen=True)
class Results:
    """One row a detection. `images` are places in the split, and `labels` places in the dataset's names."""

    images: NDArray[np.int64]
    boxes: NDArray[np.float64]  # xywh, as COCO scores them
    scores: NDArray[np.float64]
    labels: NDArray[np.int64]

    def corners(self, rows: NDArray[np.bool_ | np.int64]) -> NDArray[np.float64]:
        """The boxes of some rows as xyxy."""
        boxes = self.boxes[rows]
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def collect_results(
    model: Model,
    dataset: Dataset,
    split: Split,
    *,
    tile: bool | int | None = None,
    tta: bool = False,
    progress: Progress | None = None,
) -> Results:
    """All that the model finds in the split, however unlikely. Classes are matched by name."""
    classes = np.array([-1 if index is None else index for index in match_classes(model.names, dataset.names)])
    unknown = [name for label, name in enumerate(dataset.names) if label not in classes]
    if unknown:
        logger.warning("The model has no class called %s; those objects count as missed.", some(unknown))
    parts = [(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))]
    for place, prediction in enumerate(model.stream(split.paths, 0.0, tile=tile, tta=tta)):
        if prediction.error:
            raise prediction.error
        found = prediction.detections[classes[prediction.detections.labels] >= 0]
        parts.append((np.full(len(found), place), *coco_columns(found), classes[found.labels]))
        if progress:
            progress(place + 1, len(split))
    return Results(*map(np.concatenate, zip(*parts, strict=True)))


def write_results(path: Path, results: Results, dataset: Dataset, split: Split) -> None:
    """Save as COCO results, with the dataset's own ids."""
    image_ids = split.ids.tolist()
    columns = results.images.tolist(), results.labels.tolist(), results.boxes.tolist(), results.scores.tolist()
    with json_list(path) as extend:
        extend(
            CocoResult(image_ids[image], dataset.category_ids[label], box, score)
            for image, label, box, score in zip(*columns, strict=True)
        )


def read_results(path: Path, dataset: Dataset, split: Split) -> Results:
    """Read COCO results. Every row must belong to an image of the split and a class of the dataset."""
    rows = _with_ids_of_names(read_expected(path, list[CocoResult], RESULTS_FILE), dataset)
    used = {row.category_id for row in rows}
    # Some exports keep id 0 for a class without boxes. Results counted from 0 by mistake would lack the last id.
    if dataset.format == "coco" and 0 not in dataset.category_ids and {0, max(dataset.category_ids)} <= used:
        logger.info("The dataset has no objects of category id 0; those results are left out.")
        rows = [row for row in rows if row.category_id != 0]
    boxes = np.fromiter(chain.from_iterable([row.bbox for row in rows]), np.float64).reshape(-1, 4)
    scores = np.array([row.score for row in rows], np.float64)
    faulty = np.flatnonzero(~np.isfinite(boxes).all(axis=1) | ~np.isfinite(scores) | (boxes[:, 2:] < 0).any(axis=1))
    if len(faulty):
        row = rows[faulty[0]]
        raise TightboxError(
            f"{path}: a result for image {row.image_id} has bbox {list(row.bbox)} and score {row.score}. "
            "A bbox is left, top, width and height in pixels, and every value must be a number."
        )
    images = place_images(path, rows, split.paths, split.ids.tolist())
    return Results(images, boxes, scores, _place_classes(path, rows, dataset))


def _with_ids_of_names(rows: list[CocoResult], dataset: Dataset) -> list[CocoResult]:
    """Rows that name their class are matched by that name, as a model's are: their ids may be another dataset's."""
    if any(row.category_name is None for row in rows):
        return rows
    cleaned = {name: clean_name(str(name)) for name in dict.fromkeys([row.category_name for row in rows])}
    names = list(dict.fromkeys(cleaned.values()))
    shared = set(map(str.casefold, names)) & set(map(str.casefold, dataset.names))
    if not shared or len(set(dataset.names)) < len(dataset.names):
        return rows
    labels = dict(zip(names, match_classes(names, dataset.names), strict=True))
    return [
        replace(row, category_id=dataset.category_ids[label])
        for row in rows
        if (label := labels[cleaned[row.category_name]]) is not None
    ]


def _key(identifier: Id) -> str:
    """The same for 42, "42" and the file name "000042"."""
    text = str(identifier)
    return str(int(text)) if text.isdecimal() else text


def _lookup(identifiers: Sequence[Id], known: Sequence[Id]) -> dict[Id, int]:
    """The place in `known` of each identifier that is there exactly once."""
    places: dict[str, int | None] = {}
    for place, key in enumerate(map(_key, known)):
        places[key] = None if key in places else place
    found = {identifier: places.get(_key(identifier)) for identifier in identifiers}
    return {identifier: place for identifier, place in found.items() if place is not None}


def place_images(path: Path, rows: Sequence[CocoResult], files: Sequence[str], ids: Sequence[Id]) -> NDArray[np.int64]:
    """By the rows' file names where they have them, else by id, else by an id that is the file's name."""
    images = list(map(Path, files))
    file_names = list(dict.fromkeys([row.file_name or "" for row in rows]))
    if all(file_names):
        paths = [PurePath(name.replace("\\", "/")) for name in file_names]
        matches = match_files(paths, [absolute(image) for image in images])
        if len(matches) == len(file_names):
            by_name = {name: matches[place] for place, name in enumerate(file_names)}
            return np.array([by_name[row.file_name or ""] for row in rows], np.int64)
        if matches:
            strangers = [name for place, name in enumerate(file_names) if place not in matches]
            raise TightboxError(f"{path} has results for images that are not in this split: {some(strangers, 3)}.")
    used = list(dict.fromkeys([row.image_id for row in rows]))
    for known in (ids, [image.stem for image in images], [image.name for image in images]):
        places = _lookup(used, known)
        if len(places) == len(used):
            return np.array([places[row.image_id] for row in rows], np.int64)
    places = _lookup(used, ids)
    raise TightboxError(
        f"{path} has results for image ids that are not in this split: {some([i for i in used if i not in places])}. "
        f"The split has {some(ids, 3)}. Score against the split and the COCO file that the results were made for."
    )


def _place_classes(path: Path, rows: Sequence[CocoResult], dataset: Dataset) -> NDArray[np.int64]:
    used = list(dict.fromkeys([row.category_id for row in rows]))
    places = _lookup(used, dataset.names) if all(not _key(i).isdecimal() for i in used) else {}
    places |= _lookup(used, dataset.category_ids)
    if len(places) < len(used):
        known = [f"{number} ({name})" for number, name in zip(dataset.category_ids, dataset.names, strict=True)]
        raise TightboxError(
            f"{path} has category ids that the dataset lacks: {some([i for i in used if i not in places])}. "
            f"The dataset has {some(known)}. Write the results with those ids."
        )
    return np.array([places[row.category_id] for row in rows], np.int64)
