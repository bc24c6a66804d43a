"""VGG Image Annotator 1 and 2: JSON exports, project files and CSV exports."""

from itertools import dropwhile
from typing import Any

import msgspec
from msgspec import Struct

from tightbox.datasets.draft import UNNAMED_CLASS, Draft
from tightbox.datasets.formats.table import numbered_rows
from tightbox.datasets.parsing import LabelError, read_json, read_text
from tightbox.datasets.shapes import Box, ellipse_extent, points_extent

_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name", "names", "object", "objects", "object_name")


class _Shape(Struct, tag_field="name", gc=False):
    def extent(self) -> Box | None:
        return None


class _Rect(_Shape, tag="rect"):
    x: float
    y: float
    width: float
    height: float

    def extent(self) -> Box:
        return self.x, self.y, self.x + self.width, self.y + self.height


class _Circle(_Shape, tag="circle"):
    cx: float
    cy: float
    r: float

    def extent(self) -> Box:
        return ellipse_extent(self.cx, self.cy, self.r, self.r)


class _Ellipse(_Shape, tag="ellipse"):
    cx: float
    cy: float
    rx: float
    ry: float
    theta: float = 0

    def extent(self) -> Box:
        return ellipse_extent(self.cx, self.cy, self.rx, self.ry, self.theta)


class _Polygon(_Shape, tag="polygon"):
    all_points_x: list[float]
    all_points_y: list[float]

    def extent(self) -> Box:
        return points_extent(self.all_points_x, self.all_points_y)


class _Polyline(_Polygon, tag="polyline"):
    """VIA's users often outline an object with this tool."""


class _Point(_Shape, tag="point"):
    pass


class _Region(Struct, gc=False):
    shape_attributes: _Rect | _Circle | _Ellipse | _Polygon | _Polyline | _Point
    region_attributes: dict[str, Any] = {}


class _Image(Struct, gc=False):
    filename: str
    regions: list[_Region | None] | dict[str, _Region] = []  # a mapping in VIA 1


class _Project(Struct):
    images: dict[str, _Image] | None = msgspec.field(default=None, name="_via_img_metadata")


def read(draft: Draft, files: list[str]) -> None:
    exports = {}
    for path in files:
        with draft.collecting_errors():
            exports[path] = _read_json(path) if path.lower().endswith(".json") else _read_csv(path)
    used = {key for images in exports.values() for image in images for key in _filled_attributes(image)}
    attribute = _class_attribute(draft, files[0], used)
    for path, images in exports.items():
        with draft.collecting_errors():
            split = draft.tree.split_of_file(path)
            for image in images:
                position = draft.add_image(draft.tree.locate(image.filename, path), path, split)
                for region in _regions(image):
                    if box := region.shape_attributes.extent():
                        draft.add_box(position, _class_name(path, image, region, attribute), box)
                    else:
                        draft.leave_out_shape(position, "point")


def _read_json(path: str) -> list[_Image]:
    images = read_json(path, _Project).images
    return list((read_json(path, dict[str, _Image]) if images is None else images).values())


def _read_csv(path: str) -> list[_Image]:
    text = read_text(path)
    header_text = next(filter(_is_header, text.splitlines()), "")
    delimiter = max(",;\t", key=header_text.count)
    header = [cell.strip('# "').lower() for cell in header_text.split(delimiter)]
    regions: dict[str, list[_Region | None]] = {}
    rows = dropwhile(lambda item: not _is_header("".join(item[1])), numbered_rows(path, text, delimiter))
    for line, row in (item for item in rows if not _is_header("".join(item[1]))):
        cells = dict(zip(header, map(str.strip, row), strict=False))
        try:
            own = regions.setdefault(cells["filename"], [])
            if shape := msgspec.json.decode(cells["region_shape_attributes"]):
                attributes = msgspec.json.decode(cells["region_attributes"])
                own.append(msgspec.convert({"shape_attributes": shape, "region_attributes": attributes}, _Region))
        except (KeyError, msgspec.DecodeError, RecursionError) as error:
            raise LabelError(path, f"line {line} is not a row of a VIA export ({error}). Export it again.") from error
    return [_Image(name, own) for name, own in regions.items()]


def _is_header(text: str) -> bool:
    return "region_shape_attributes" in text.lower()


def _regions(image: _Image) -> list[_Region]:
    return list(image.regions.values()) if isinstance(image.regions, dict) else list(filter(None, image.regions))


def _filled_attributes(image: _Image) -> set[str]:
    return {
        key for region in _regions(image) for key, value in region.region_attributes.items() if value not in ("", {})
    }


def _class_attribute(draft: Draft, path: str, used: set[str]) -> str | None:
    """VIA has no classes, only attributes that the user names."""
    if len(used) < 2:
        return next(iter(used), None)
    by_lower_case = {key.lower(): key for key in sorted(used)}
    chosen = next((by_lower_case[key] for key in _CLASS_ATTRIBUTES if key in by_lower_case), None)
    if chosen is None:
        raise LabelError(path, f"does not say which of {', '.join(sorted(used))} is the class. Rename it to class.")
    draft.notice("class attribute", path, f"has the attributes {', '.join(sorted(used))}; {chosen} gave the classes")
    return chosen


def _class_name(path: str, image: _Image, region: _Region, attribute: str | None) -> str:
    if attribute is None:
        return UNNAMED_CLASS
    value = region.region_attributes.get(attribute, "")
    names = [key for key, ticked in value.items() if ticked] if isinstance(value, dict) else [value]
    if len(names) != 1 or not isinstance(names[0], str | int) or names[0] == "":
        raise LabelError(path, f"a region of {image.filename} needs exactly one {attribute}. Set it in VIA.")
    return str(names[0])
