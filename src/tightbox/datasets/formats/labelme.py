"""LabelMe JSON: one file an image."""

import math
from typing import Any

from msgspec import Struct

from tightbox.datasets.draft import Draft
from tightbox.datasets.parsing import LabelError, read_json
from tightbox.datasets.shapes import Box, ellipse_extent, points_extent

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # early versions had polygons only
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = False


class _File(Struct, gc=False):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageHeight: float | None = None
    imageWidth: float | None = None


def read(draft: Draft, files: list[str]) -> None:
    for path in files:
        with draft.collecting_errors():
            _read_file(draft, path)


def _read_file(draft: Draft, path: str) -> None:
    content, tree = read_json(path, _File), draft.tree
    size = content.imageHeight or 0, content.imageWidth or 0
    image = draft.add_image(tree.locate_own(path, content.imagePath or ""), path, tree.split_of_folder(path), size)
    # Polygons with one label and group are the visible parts of one object.
    objects: dict[object, list[_Shape]] = {}
    for position, shape in enumerate(content.shapes):
        if shape.shape_type in _WITHOUT_AREA:
            draft.leave_out_shape(image, shape.shape_type)
        elif shape.label != "__ignore__":
            is_part = shape.group_id is not None and shape.shape_type != "rectangle"
            objects.setdefault((shape.label, shape.group_id) if is_part else position, []).append(shape)
    for parts in objects.values():
        sides = [side for part in parts for side in _extent(path, part)]
        first, flags = parts[0], parts[0].flags or {}
        crowd = bool(first.difficult or flags.get("difficult") or flags.get("iscrowd"))
        draft.add_box(image, str(first.label), points_extent(sides[::2], sides[1::2]), crowd)


def _extent(path: str, shape: _Shape) -> Box:
    if shape.shape_type == "circle":
        if len(shape.points) != 2:
            raise LabelError(path, f"the circle {shape.label} needs two points: its centre and one on its rim.")
        radius = math.dist(*shape.points)
        return ellipse_extent(*shape.points[0], radius, radius)
    left, top, right, bottom = points_extent([x for x, _ in shape.points], [y for _, y in shape.points])
    last_pixel = shape.shape_type == "mask"  # a mask's points are its first and last pixels
    return left, top, right + last_pixel, bottom + last_pixel
