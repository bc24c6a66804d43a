"""COCO JSON, in the official, Roboflow and CVAT layouts."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, repeat
from operator import attrgetter
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from tightbox.datasets.draft import Draft, Rows, clean_name
from tightbox.datasets.parsing import LabelError, read_json
from tightbox.datasets.shapes import NO_BOX, Box, points_extent

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_BACKGROUND = ("background", "_background_", "__background__")
_CATEGORY_ID_PLACE = re.compile(r"`\$\.(categories\[\d+\]\.id|annotations\[\d+\]\.category_id)`")

Id = int | float | str
CategoryId = Annotated[int, Meta(ge=-(2**62), le=2**62)]


class _Image(Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS has no file names
    width: float | None = None
    height: float | None = None


class _Annotation(Struct, gc=False):
    image_id: Id
    category_id: CategoryId
    bbox: tuple[float, ...] | None = None
    area: float | None = math.nan
    iscrowd: bool | float | None = False
    difficult: bool | float | None = False
    id: Id | None = -1


class _Category(Struct):
    id: CategoryId
    name: str | int
    supercategory: Any = None


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] = []


class _Outline(Struct):
    segmentation: Any = None


class _Outlines(Struct):
    annotations: list[_Outline]


def read(draft: Draft, files: list[str]) -> None:
    draft.scored_as_written = True
    labels: dict[tuple[str, int], int] = {}
    detection_files = [path for path in files if not os.path.basename(path).startswith(_OTHER_TASKS)] or files
    # The training file goes first, because the first id of a class is the one that is kept.
    for path in sorted(detection_files, key=lambda path: draft.tree.split_of_file(path) != "train"):
        with draft.collecting_errors():
            _read_file(draft, path, labels)


def _read_file(draft: Draft, path: str, labels: dict[tuple[str, int], int]) -> None:
    content = _read_content(path)
    if (annotations := content.annotations) is None:
        draft.notice("file passed over", path, 'has no "annotations"')
        return
    categories = _add_classes(draft, path, content.categories, labels)
    images = _add_images(draft, path, content.images)

    def column(name: str) -> Iterable[Any]:
        return map(attrgetter(name), annotations)

    owners = np.fromiter(map(images.get, column("image_id"), repeat(-1)), np.int64)
    for row in np.flatnonzero(owners < 0):
        owners[row] = images.get(plain_id(annotations[row].image_id, from_text=True), -1)
    try:
        classes = np.fromiter(map(categories.__getitem__, column("category_id")), np.int64)
    except KeyError as error:
        raise LabelError(path, f'an annotation has the category_id {error}, which "categories" lacks.') from None
    boxes = _read_boxes(path, list(column("bbox")))
    crowd = np.fromiter(column("iscrowd"), bool) | np.fromiter(column("difficult"), bool)
    rows = Rows(owners, classes, boxes, crowd, np.fromiter(column("area"), float), _annotation_ids(column("id")))
    for row in np.flatnonzero(owners < 0):
        message = f'an annotation of the image id {annotations[row].image_id}, which "images" lacks, was left out'
        draft.notice("box without an image", path, message, draft.tree.split_of_file(path))
    rows = rows[owners >= 0] if (owners < 0).any() else rows
    _refuse_corners(draft, path, rows)
    with np.errstate(all="ignore"):
        rows.boxes[:, 2:] += rows.boxes[:, :2]
    draft.add_rows(rows)


def _read_content(path: str) -> _File:
    try:
        return read_json(path, _File)
    except LabelError as error:
        if not (place := _CATEGORY_ID_PLACE.search(error.cause)):
            raise
        raise LabelError(
            path,
            f'the category id at {place[1]} is not a whole number. Number the "categories" 1, 2, 3..., use those '
            'numbers as each annotation\'s "category_id", and keep the words in each category\'s "name".',
        ) from error


def _add_classes(
    draft: Draft, path: str, categories: list[_Category], labels: dict[tuple[str, int], int]
) -> dict[int, int]:
    """Map this file's category ids to classes, which files share by name."""
    parents = {c.supercategory for c in categories if isinstance(c.supercategory, str) and c.id != 0}
    by_id: dict[int, int] = {}
    seen: Counter[str] = Counter()
    for category in sorted({(c.id, c.name): c for c in categories}.values(), key=attrgetter("id")):
        if category.id in by_id:
            raise LabelError(path, f"two categories have the id {category.id}. Give each its own.")
        name = clean_name(str(category.name))
        # Roboflow lists the project itself first, as the parent of the real classes.
        is_parent = category.id == 0 and category.name in parents and category.supercategory == "none"
        seen[name] += not is_parent
        key = name, 0 if is_parent else seen[name]
        if key not in labels:
            labels[key] = draft.add_class(name, path, category.id)
            if is_parent or name.lower() in _BACKGROUND:
                draft.placeholders.add(labels[key])
        elif (first := draft.classes[labels[key]][1]) != category.id:
            draft.notice("class ids differ", path, f"{name} has the id {category.id} here; its first, {first}, is kept")
        by_id[category.id] = labels[key]
    return by_id


def _add_images(draft: Draft, path: str, images: list[_Image]) -> dict[Id, int]:
    split = draft.tree.split_of_file(path)
    positions: dict[Id, int] = {}
    names: dict[Id, str] = {}
    listed = {image.file_name for image in images}
    for image in images:
        image_id = plain_id(image.id)
        name = image.file_name or "/".join((image.coco_url or str(image_id)).split("/")[-2:])
        if image_id in positions:
            if names[image_id] != name:
                raise LabelError(path, f"{names[image_id]} and {name} share the id {image_id}. Give each its own.")
            continue
        size = image.height or 0, image.width or 0
        place = draft.tree.locate(name, path)
        # a.jpg may stand in for a.png after a conversion, but not if the file lists both.
        if place[1] and (other := _suffix_swapped(name, place[0])) != name and other in listed:
            place = _suffix_swapped(place[0], name), False
        positions[image_id] = draft.add_image(place, path, split, size, image_id)
        names[image_id] = name
    # Some scripts quote an id in one list and not in the other.
    quoted = {plain_id(id, from_text=True): position for id, position in positions.items() if isinstance(id, str)}
    return quoted | positions


def _suffix_swapped(name: str, donor: str) -> str:
    return name[: name.rfind(".")] + donor[donor.rfind(".") :]


def plain_id(value: Id, from_text: bool = False) -> int | str:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    if from_text and isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    return value


def _annotation_ids(ids: Iterable[Any]) -> NDArray[np.int64]:
    values = list(ids)
    try:
        return np.array(values, np.int64)
    except (TypeError, ValueError, OverflowError):
        return np.full(len(values), -1)


def _read_boxes(path: str, boxes: list[Any]) -> NDArray[np.float64]:
    """[N, 4] as x, y, width, height. Polygons, the bulk of a file, are decoded only if some box is absent."""
    if not all(boxes):
        outlines = read_json(path, _Outlines).annotations
        boxes = [box or _polygon_box(outline.segmentation) for box, outline in zip(boxes, outlines, strict=True)]
    if lengths := set(map(len, boxes)) - {4}:
        raise LabelError(path, f'a "bbox" has {lengths.pop()} numbers. It needs four: x, y, width and height.')
    return np.fromiter(chain.from_iterable(boxes), float, 4 * len(boxes)).reshape(-1, 4)


def _polygon_box(segmentation: Any) -> Box:
    try:
        values = [float(value) for polygon in segmentation for value in polygon]
    except (TypeError, ValueError, OverflowError):
        return NO_BOX
    left, top, right, bottom = points_extent(values[::2], values[1::2])
    return left, top, right - left, bottom - top


def _refuse_corners(draft: Draft, path: str, rows: Rows) -> None:
    """Home-made files often hold x1, y1, x2, y2. Then all boxes fit as corners, and many overshoot as sizes."""
    starts, ends = rows.boxes[:1000, :2], rows.boxes[:1000, 2:]
    entries = [draft.entries[owner] for owner in rows.owners[:1000]]
    limits = np.array([(entry.width, entry.height) for entry in entries]).reshape(-1, 2)
    fit_as_corners = ((starts >= 0) & (starts < ends) & (ends <= limits + 1)).all()
    if fit_as_corners and (starts + ends > 1.1 * limits).any(1).sum() >= max(5, len(starts) / 10):
        raise LabelError(path, 'each "bbox" looks like x1, y1, x2, y2, but COCO needs x, y, width, height.')
