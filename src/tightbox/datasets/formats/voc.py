"""Pascal VOC XML: one file an image, divided by folders or by the lists in ImageSets/Main."""

import math
import os
from xml.etree.ElementTree import Element

from tightbox.datasets import layout
from tightbox.datasets.draft import Draft
from tightbox.datasets.parsing import LabelError, is_true, parse_number, read_lines, read_xml
from tightbox.datasets.shapes import Box, points_extent, rectangle_extent, turned_extent
from tightbox.datasets.tree import Tree, name_key, native


def split_lists(tree: Tree) -> list[str]:
    """Lists of image names such as train.txt, but not the challenge's lists by class, such as cat_train.txt."""
    lists = []
    for path in [] if tree.main_file else tree.files(".txt"):
        stem, folder = layout.stem_of(path).lower(), os.path.basename(os.path.dirname(path)).lower()
        if (layout.split_of_list(path) or stem == "trainval") and folder not in ("layout", "segmentation", "action"):
            lists.append(path)
    return lists


def read(draft: Draft, files: list[str]) -> None:
    listed = _read_lists(draft, files)
    done = {path for path, _ in listed}
    has_train = any(split == "train" for _, split in listed)
    others = [(path, draft.tree.split_of_folder(path)) for path in files if path not in done]
    for path, split in [*listed, *others]:
        if has_train and split is None:
            draft.notice("image in no split", path, "is in none of the lists of splits, so was left out")
            continue
        with draft.collecting_errors():
            _read_file(draft, path, split)


def _read_lists(draft: Draft, files: list[str]) -> list[tuple[str, str]]:
    """Each listed XML file with its split, in the order of the lists."""
    lists = split_lists(draft.tree)
    by_key: dict[str, list[str]] = {}
    for path in files if lists else []:
        by_key.setdefault(name_key(layout.stem_of(path) + ".jpg"), []).append(path)
    members: dict[str, dict[str, None]] = {}
    with_train = {os.path.dirname(path) for path in lists if layout.split_of_list(path) == "train"}
    for list_file in lists:
        split = layout.split_of_list(list_file) or "trainval"
        if split == "trainval" and os.path.dirname(list_file) in with_train:
            continue
        for line in read_lines(list_file):
            if file := _listed_file(line, list_file, by_key):
                members.setdefault(split, {})[file] = None
            else:
                message = f"lists {line[:80]}, which has no XML file and was left out"
                draft.notice("no label file", list_file, message, layout.split_called(split))
    if both := members.pop("trainval", None):
        members.setdefault("train", {}).update({path: None for path in both if path not in members.get("val", {})})
    return [(path, split) for split, paths in members.items() for path in paths]


def _listed_file(line: str, list_file: str, by_key: dict[str, list[str]]) -> str | None:
    for written in (line, line.split()[0]):  # a flag or a second path may follow the name
        folder, _, name = native(written).removesuffix(".xml").rpartition(os.sep)
        candidates = by_key.get(name_key(name), [])
        if len(candidates) == 1:
            return candidates[0]
        if candidates:  # several years or videos use this name
            words = layout.telling_words(folder) | {layout.split_of_list(list_file)}
            return max(
                candidates,
                key=lambda path: (
                    len(os.path.commonpath([path, list_file])),
                    len(words & layout.telling_words(os.path.dirname(path))),
                    layout.stem_of(path) == name,
                ),
            )
    return None


def _children(element: Element | None) -> dict[str, Element]:
    return {} if element is None else {child.tag.lower(): child for child in element}


def _texts(element: Element | None) -> dict[str, str]:
    return {} if element is None else {child.tag.lower(): child.text or "" for child in element}


def _read_file(draft: Draft, path: str, split: str | None) -> None:
    root = read_xml(path)
    if root.tag.lower() != "annotation":
        raise LabelError(path, f"starts with <{root.tag}>, where Pascal VOC has <annotation>.")
    size = _texts(_children(root).get("size"))
    try:
        height, width = float(size["height"]), float(size["width"])
    except (KeyError, ValueError):
        height = width = 0
    place = draft.tree.locate_own(path, _texts(root).get("filename", ""))
    image = draft.add_image(place, path, split, (height, width))
    for element in (child for child in root if child.tag.lower() == "object"):
        fields = _texts(element)
        if is_true(fields.get("deleted")):
            continue
        if (box := _read_box(path, _children(element), draft.voc_origin)) is None:
            raise LabelError(path, f"the <object> {fields.get('name', '')!r} has no <bndbox>.")
        draft.add_box(image, fields.get("name", ""), box, is_true(fields.get("difficult")))


def _read_box(path: str, parts: dict[str, Element], origin: int) -> Box | None:
    def numbers(tag: str, *names: str) -> list[float]:
        texts = _texts(parts[tag])
        return [parse_number(texts.get(name), path, f"<{name}>") for name in names]

    if "bndbox" in parts:
        left, top, right, bottom = numbers("bndbox", "xmin", "ymin", "xmax", "ymax")
        box = left - origin, top - origin, right, bottom
        for attribute in map(_texts, parts.get("attributes", ())):  # where CVAT keeps a box's rotation
            if attribute.get("name") == "rotation":
                return turned_extent(box, math.radians(parse_number(attribute.get("value"), path, "rotation")))
        return box
    if "robndbox" in parts:
        return rectangle_extent(*numbers("robndbox", "cx", "cy", "w", "h", "angle"))
    if "polygon" in parts:
        xs, ys = (
            [parse_number(e.text, path, f"<{e.tag}>") for e in parts["polygon"].iter() if e.tag.lower()[0] == axis]
            for axis in "xy"
        )
        return points_extent(xs, ys)
    return None
