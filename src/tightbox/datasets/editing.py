"""Change the boxes in a label file and nothing else in it. Each class is for files that its reader has accepted.

Boxes here are xyxy in the file's own frame, and `decimals` is how finely the file takes them. `content` is given
all of the file's boxes, and leaves those that are as they were untouched.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring, tostring

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from tightbox.datasets.formats.coco import Id, plain_id
from tightbox.datasets.formats.yolo import parse_row
from tightbox.datasets.parsing import is_true, parse_number, read_bytes, read_json, read_text

Boxes = NDArray[np.float64]
JsonRow = dict[str, Raw]  # the fields stay the bytes that they were

_SIDES = ("xmin", "ymin", "xmax", "ymax")


class _Annotation(Struct, gc=False):
    image_id: Id
    category_id: int
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | float | None = False
    difficult: bool | float | None = False
    attributes: Any = None

    @property
    def is_plain_box(self) -> bool:
        is_turned = isinstance(self.attributes, dict) and self.attributes.get("rotation")  # as CVAT writes it
        return bool(self.bbox) and not (self.iscrowd or self.difficult or is_turned)


class _Category(Struct):
    id: int
    name: str | int


class _Coco(Struct):
    annotations: list[_Annotation]
    categories: list[_Category] = []


class CocoFile:
    """Leaves alone crowds, turned boxes, and annotations that have only an outline."""

    decimals = 2

    def __init__(self, path: str) -> None:
        self._path, content = path, read_json(path, _Coco)
        self._places = [place for place, annotation in enumerate(content.annotations) if annotation.is_plain_box]
        own = [content.annotations[place] for place in self._places]
        names = {category.id: str(category.name) for category in content.categories}
        self.boxes = corners_of([annotation.bbox for annotation in own])
        self.names = [names[annotation.category_id] for annotation in own]
        self.image_ids = [plain_id(annotation.image_id) for annotation in own]
        self.left_alone = len(content.annotations) - len(own)

    def content(self, boxes: Boxes) -> bytes:
        whole = read_json(self._path, JsonRow)
        rows = msgspec.json.decode(whole["annotations"], type=list[JsonRow])
        for index in changed(self.boxes, boxes):
            set_bbox(rows[self._places[index]], self.boxes[index], boxes[index])
        return msgspec.json.encode({**whole, "annotations": rows})


class YoloFile:
    """Leaves polygons alone. A pose's box changes, and its keypoints stay."""

    decimals = 7

    def __init__(self, path: str, names: dict[int, str], has_keypoints: bool) -> None:
        self._lines = read_text(path).splitlines(keepends=True)
        rows = {place: row for place, line in enumerate(self._lines) if (row := parse_row(line.strip()))}
        self._rows = [(place, row) for place, row in rows.items() if has_keypoints or len(row) == 5]
        middles, extents = np.hsplit(np.array([row[1:5] for _, row in self._rows], np.float64).reshape(-1, 4), 2)
        self.boxes = np.hstack([middles - extents / 2, middles + extents / 2])
        self.names = [names.get(int(row[0]), f"{row[0]:g}") for _, row in self._rows]
        self.left_alone = len(rows) - len(self._rows)

    def content(self, boxes: Boxes) -> bytes:
        lines = list(self._lines)
        for index in changed(self.boxes, boxes):
            (place, row), (start, end) = self._rows[index], boxes[index].reshape(2, 2)
            numbers = [f"{value:.{self.decimals + 1}f}" for value in (*(start + end) / 2, *(end - start))]
            text = lines[place].splitlines()[0]
            comment = [text[text.index("#") :]] if "#" in text else []
            cells = [f"{row[0]:.0f}", *numbers, *(f"{value:.12g}" for value in row[5:]), *comment]
            lines[place] = " ".join(cells) + lines[place][len(text) :]
        return "".join(lines).encode()


class VocFile:
    """Leaves alone parts, and objects that are difficult, turned or polygons."""

    def __init__(self, path: str, origin: int) -> None:
        parser = XMLParser(target=TreeBuilder(insert_comments=True, insert_pis=True))
        self._root = fromstring(read_bytes(path).lstrip(), parser)
        self._shift = np.array([origin, origin, 0, 0])
        objects = [_children(child) for child in self._root if _tag(child) == "object"]
        objects = [parts for parts in objects if not is_true(_text(parts.get("deleted")))]
        own = [parts for parts in objects if _is_plain_box(parts)]
        self._sides = [[_children(parts["bndbox"])[name] for name in _SIDES] for parts in own]
        written = np.array([[parse_number(_text(side), path, side.tag) for side in sides] for sides in self._sides])
        self.boxes = written.reshape(-1, 4) - self._shift
        self.names = [_text(parts.get("name")).strip() for parts in own]
        self.left_alone = len(objects) - len(own)
        # Many programs read VOC's numbers with int(), so a file of whole numbers stays one.
        self.decimals = 0 if (written == written.round()).all() else 2

    def content(self, boxes: Boxes) -> bytes:
        for index in changed(self.boxes, boxes):
            for side, value in zip(self._sides[index], (boxes[index] + self._shift).tolist(), strict=True):
                side[:], side.text = [], f"{value:.12g}"
        return tostring(self._root, encoding="unicode", short_empty_elements=False).encode() + b"\n"


LabelFile = CocoFile | YoloFile | VocFile


def corners_of(bboxes: Sequence[Any]) -> Boxes:
    """COCO's x, y, width and height as [N, 4] xyxy."""
    boxes = np.array(bboxes, np.float64).reshape(-1, 4)
    with np.errstate(all="ignore"):
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def changed(before: Boxes, after: Boxes) -> list[int]:
    return np.flatnonzero((before != after).any(1) & np.isfinite(before).all(1)).tolist()


def set_bbox(row: JsonRow, old: Boxes, new: Boxes) -> None:
    """Also the `area`, if it was the old box's. An outline's area, or a pose's, is not the box's to change."""
    left, top, right, bottom = new.tolist()
    width, height = round(right - left, 6), round(bottom - top, 6)
    row["bbox"] = _raw([left, top, width, height])
    with suppress(KeyError, msgspec.ValidationError):  # no area, or one that is no number
        area = msgspec.json.decode(row["area"], type=float, strict=False)
        has_outline = msgspec.json.decode(row.get("segmentation", b"null")) not in (None, [], [[]], {})
        if not has_outline and math.isclose(area, (old[2:] - old[:2]).prod(), rel_tol=1e-3, abs_tol=1):
            row["area"] = _raw(round(width * height, 4))


def _raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def _tag(element: Element) -> str:
    return element.tag.lower() if isinstance(element.tag, str) else ""  # a comment's tag is a function


def _children(element: Element) -> dict[str, Element]:
    return {_tag(child): child for child in element}


def _text(element: Element | None) -> str:
    """Without the comments in it."""
    return "" if element is None else (element.text or "") + "".join(child.tail or "" for child in element)


def _is_plain_box(parts: dict[str, Element]) -> bool:
    attributes = map(_children, parts.get("attributes", ()))
    angles = [_text(attribute.get("value")) for attribute in attributes if _text(attribute.get("name")) == "rotation"]
    is_turned = any(float(angle.replace(",", ".")) for angle in angles)
    return "bndbox" in parts and not is_turned and not is_true(_text(parts.get("difficult")))
