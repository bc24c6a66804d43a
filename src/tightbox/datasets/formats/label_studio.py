"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

import math
import re
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from tightbox.datasets.draft import UNNAMED_CLASS, Draft
from tightbox.datasets.parsing import LabelError, read_json
from tightbox.datasets.shapes import Box, cos_sin, ellipse_extent, points_extent, rectangle_extent
from tightbox.images import is_image_name


class _Value(Struct, gc=False):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radiusX: float | None = None
    radiusY: float = 0
    rotation: float | None = 0
    points: list[tuple[float, float]] | None = None
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    labels: list[str] = []
    choices: list[str] = []


class _Result(Struct, gc=False):
    id: str | int | None = None
    type: str = ""
    value: _Value | None = None
    original_width: float | None = None
    original_height: float | None = None
    item_index: int | None = None


class _Annotation(Struct, gc=False):
    result: list[_Result] = []
    was_cancelled: bool | None = False
    ground_truth: bool | None = False
    updated_at: str | None = None


class _Task(Struct, gc=False):
    id: int | str | None = None
    data: dict[str, Any] | None = None
    file_upload: str | None = None
    annotations: list[_Annotation] | None = None
    completions: list[_Annotation] | None = None  # what versions before 1.0 call annotations


def read(draft: Draft, files: list[str]) -> None:
    for path in files:
        with draft.collecting_errors():
            tasks = read_json(path, list[_Task])
            split = draft.tree.split_of_file(path)
            for task in _read_minimal(path) if all(task.data is None for task in tasks) else tasks:
                _add_task(draft, path, split, task)


def _read_minimal(path: str) -> list[_Task]:
    """JSON-MIN has a row for each annotation, with the task's data and each control's values side by side."""
    tasks: dict[str, dict[str, Any]] = {}
    rows = read_json(path, list[dict[str, Any]])
    marks_annotations = any("annotation_id" in row for row in rows)
    for row in rows:
        values = [value for cell in row.values() if isinstance(cell, list) for value in cell if isinstance(value, dict)]
        results = [{**value, "value": value, "type": "shape"} for value in values if "original_width" in value]
        task = tasks.setdefault(str(row.get("id", len(tasks))), {"id": row.get("id"), "data": row, "annotations": []})
        if results or row.get("annotation_id") or not marks_annotations:
            task["annotations"].append({"result": results, "updated_at": row.get("updated_at")})
    try:
        return msgspec.convert(list(tasks.values()), list[_Task], strict=False)
    except msgspec.ValidationError as error:
        raise LabelError(path, f"does not follow Label Studio's format: {error}.") from error


def _add_task(draft: Draft, path: str, split: str | None, task: _Task) -> None:
    place = _locate(draft, path, task)
    annotations = [one for one in task.annotations or task.completions or [] if not one.was_cancelled]
    if not annotations:
        draft.notice("unlabelled image", path, f"task {task.id} was skipped or never labelled, so was left out", split)
        return
    # Taking them all would give each object a box from every annotator.
    results = max(reversed(annotations), key=lambda one: (bool(one.ground_truth), one.updated_at or "")).result
    if len(annotations) > 1:
        message = f"task {task.id} has {len(annotations)} annotations; its ground truth, or else the latest, was used"
        draft.notice("labelled twice", path, message, split)
    if any(result.item_index for result in results):
        raise LabelError(path, f"task {task.id} has several images, which is not supported. Export it as COCO.")
    sizes = [(result.original_height or 0, result.original_width or 0) for result in results]
    height, width = next((size for size in sizes if min(size) > 0), (0, 0))
    image = draft.add_image(place, path, split, (height, width), task.id, fractions=True)
    regions: dict[object, list[_Result]] = {}
    for position, result in enumerate(results):  # a region's shape and its label may be two results with one id
        regions.setdefault((position,) if result.id is None else result.id, []).append(result)
    for region in regions.values():
        _add_region(draft, image, region, width / height if height else 1.0)


def _add_region(draft: Draft, image: int, results: list[_Result], aspect: float) -> None:
    values = [result.value for result in results if result.value]
    names = [name for v in values for name in v.rectanglelabels + v.polygonlabels + v.ellipselabels + v.labels]
    names = names or [name for value in values for name in value.choices][:1] or [UNNAMED_CLASS]
    is_keypoint = any(result.type.startswith("keypoint") for result in results)
    box = None if is_keypoint else next(filter(None, (_extent(value, aspect or 1.0) for value in values)), None)
    if box:
        for name in dict.fromkeys(names):
            draft.add_box(image, name, box)
    elif results[0].original_width:
        draft.leave_out_shape(image, results[0].type)


def _extent(value: _Value, aspect: float) -> Box | None:
    """In fractions. Shapes turn in pixels, so x is scaled by the image's width over its height meanwhile."""
    angle = math.radians(value.rotation or 0)
    if value.points is not None:
        box = points_extent([x * aspect for x, _ in value.points], [y for _, y in value.points])
    elif value.x is None or value.y is None:
        return None
    elif value.radiusX is not None:  # (x, y) is the centre, though the tag's documentation calls it a corner
        box = ellipse_extent(value.x * aspect, value.y, value.radiusX * aspect, value.radiusY, angle)
    elif value.width is not None and value.height is not None:
        (cos, sin), width, height = cos_sin(angle), value.width * aspect, value.height
        # (x, y) is the corner about which the rectangle turns.
        x, y = value.x * aspect + (width * cos - height * sin) / 2, value.y + (width * sin + height * cos) / 2
        box = rectangle_extent(x, y, width, height, angle)
    else:
        return None
    return box[0] / aspect / 100, box[1] / 100, box[2] / aspect / 100, box[3] / 100


def _locate(draft: Draft, path: str, task: _Task) -> tuple[str, bool]:
    """The image is a URL, a `/data/local-files/?d=` address, or an upload with eight characters put before its name."""
    texts = {key: value for key, value in (task.data or {}).items() if isinstance(value, str)}
    names = {key: unquote(text.partition("?d=")[2] or text.partition("?")[0]) for key, text in texts.items()}
    name = names.get("image") or next(filter(is_image_name, names.values()), None) or task.file_upload
    if not name:
        raise LabelError(path, f'task {task.id} names no image in its "data".')
    name = re.sub(r"^\w+://[^/]*/|^/data/upload/(\d+/)?", "", name)
    place = draft.tree.locate(name, path)
    original = re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", name)
    if not place[1] and original != name and (other := draft.tree.locate(original, path))[1]:
        return other
    return place
