"""CVAT XML 1.1, for images and for video."""

import math
import re
from xml.etree.ElementTree import Element

from tightbox.datasets import layout
from tightbox.datasets.draft import Draft
from tightbox.datasets.parsing import LabelError, is_true, parse_number, read_xml
from tightbox.datasets.shapes import Box, ellipse_extent, points_extent, turned_extent


def read(draft: Draft, files: list[str]) -> None:
    for path in files:
        with draft.collecting_errors():
            root = read_xml(path)
            split = layout.split_called(root.findtext("meta/task/subset") or "") or draft.tree.split_of_file(path)
            _read_images(draft, path, root, split)
            _read_tracks(draft, path, root, split)


def _read_images(draft: Draft, path: str, root: Element, split: str | None) -> None:
    for element in root.findall("image"):
        name, subset = element.get("name"), element.get("subset", "")
        if not name:
            raise LabelError(path, "an <image> has no name.")
        height, width = (parse_number(element.get(side) or "0", path, side) for side in ("height", "width"))
        # A project's export keeps each subset's images in a folder of their own, and numbers them apart.
        place = draft.tree.locate(f"images/{subset}/{name}" if subset else name, path)
        number = element.get("id", "")
        image_id = int(number) if number.isdecimal() and len(number) < 19 else None
        image = draft.add_image(place, path, layout.split_called(subset) or split, (height, width), image_id)
        for shape in element:
            _add_shape(draft, image, shape, shape.get("label", ""))


def _read_tracks(draft: Draft, path: str, root: Element, split: str | None) -> None:
    """Frames in which no track is seen are left out, since they may never have been labelled."""
    frames: dict[tuple[str, int], list[tuple[Element, str]]] = {}
    for track in root.findall("track"):
        for shape in (shape for shape in track if not is_true(shape.get("outside"))):
            if not re.fullmatch(r"\d{1,9}", number := shape.get("frame", "")):
                raise LabelError(path, f"a shape of the track {track.get('id')} has no frame number.")
            frames.setdefault((track.get("subset", ""), int(number)), []).append((shape, track.get("label", "")))
    if len({track.get("task_id") for track in root.findall("track")}) > 1:
        raise LabelError(path, "holds the tracks of several videos. Export it as `CVAT for images`.")
    height, width = (
        parse_number(root.findtext(f"meta//original_size/{side}") or "0", path, side) for side in ("height", "width")
    )
    for (subset, frame), shapes in sorted(frames.items()):
        place = draft.tree.locate(f"images/{subset}/frame_{frame:06d}.png", path)
        image = draft.add_image(place, path, layout.split_called(subset) or split, (height, width), frame)
        for shape, label in shapes:
            _add_shape(draft, image, shape, label)


def _add_shape(draft: Draft, image: int, shape: Element, label: str) -> None:
    if box := _extent(draft.entries[image].source, shape):
        crowd = any(flag.get("name") in ("difficult", "iscrowd", "is_crowd") and is_true(flag.text) for flag in shape)
        draft.add_box(image, label, box, crowd)
    elif shape.tag != "tag":  # a tag describes the whole image
        draft.leave_out_shape(image, shape.tag)


def _extent(path: str, shape: Element) -> Box | None:
    def numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), path, f"{name} of a <{shape.tag}>") for name in names]

    angle = math.radians(*numbers("rotation")) if shape.get("rotation") else 0.0
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return turned_extent((left, top, right, bottom), angle)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse_extent(x, y, radius_x, radius_y, angle)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.get("points", "").split(";") if point.strip()]
        if any(len(point) != 2 for point in points):
            raise LabelError(path, "the points of a <polygon> must be written as x,y;x,y with decimal points.")
        xs, ys = ([parse_number(point[axis], path, "a point of a <polygon>") for point in points] for axis in (0, 1))
        return points_extent(xs, ys)
    return None
