"""YOLO text files, with Ultralytics' data.yaml, Darknet's obj.data or neither."""

import os
import re

from tightbox.datasets import layout
from tightbox.datasets.draft import MAX_FRACTION, Draft
from tightbox.datasets.formats.yolo_config import (
    CONFIG_SUFFIXES,
    Config,
    is_config,
    names_nearby,
    read_config,
)
from tightbox.datasets.formats.yolo_files import has_rows, label_files, listed_images, peek, unlisted_images
from tightbox.datasets.parsing import MAX_CLASSES, LabelError, read_text
from tightbox.datasets.shapes import Box, points_extent
from tightbox.datasets.tree import Tree

# A training run's own settings may have `val: true`, so a split counts only if it is a path.
_CONFIG_KEY = re.compile(rb"^[^\w\n]*(names\W?\s*[:=]|train\W?\s*[:=].*[/\\.])", re.MULTILINE | re.IGNORECASE)
_IMAGE_LINE = re.compile(rb"\.(jpe?g|png|bmp|tiff?|webp)\s*$", re.MULTILINE | re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*;\s*|,\s+|\s+")


def find_files(tree: Tree, has_other_labels: bool) -> list[str]:
    """The dataset's configurations, best first, or else its label files."""
    if tree.main_file:
        is_list = tree.main_file.lower().endswith(".txt") and _IMAGE_LINE.search(peek(tree.main_file))
        return [tree.main_file] if is_list or _is_dataset_config(tree.main_file) else []
    is_labelled = any(map(has_rows, tree.files(".txt")))
    # A data.yaml often lies beside labels that have yet to be converted.
    if (is_labelled or not has_other_labels) and (
        configs := list(filter(_is_dataset_config, tree.files(*CONFIG_SUFFIXES)))
    ):
        return sorted(configs, key=lambda p: (p.count(os.sep), p.endswith(".data"), layout.stem_of(p) != "data"))
    return label_files(tree) if is_labelled else []


def is_divided(tree: Tree, config_file: str) -> bool:
    sources = read_config(tree, config_file).sources
    return not sources or len(set(map(tuple, sources.values()))) > 1


def _is_dataset_config(path: str) -> bool:
    return is_config(path) and _CONFIG_KEY.search(peek(path)) is not None


def read(draft: Draft, files: list[str]) -> None:
    tree = draft.tree
    config = read_config(tree, files[0]) if is_config(files[0]) else Config(tree.main_file or tree.root)
    if tree.main_file and not is_config(tree.main_file):
        config.sources[tree.split_of_file(tree.main_file) or "train"] = [tree.main_file]
    for other in files[1:] if is_config(files[0]) else []:
        draft.notice("file passed over", other, f"was not read, because {files[0]} was")
    lists = {"": config.names} if config.names else names_nearby(tree)
    if not (is_named := any(lists.values())):
        draft.notice("no class names", tree.root, "has no data.yaml or classes.txt, so classes are named by number")
    labels = _add_classes(draft, config.path, lists)
    images = listed_images(draft, config) if config.sources else unlisted_images(draft)
    if images and not any(label_file for _, _, label_file in images):
        raise LabelError(config.path, "none of its images has a .txt file, beside it or in a labels folder.")
    for split, place, label_file in images:
        if not label_file and os.path.isfile(other := os.path.splitext(place[0])[0] + ".xml"):
            draft.notice("labelled in another format", other, "is not YOLO text, so its image was left out", split)
            continue
        with draft.collecting_errors():
            image = draft.add_image(place, label_file or config.path, split, fractions=True)
            if label_file:
                _read_rows(draft, image, label_file, _labels_for(label_file, labels), is_named, config.has_keypoints)
            elif place[1]:
                draft.notice("no label file", place[0], "has no label file, so counts as showing no objects", split)


def _add_classes(draft: Draft, source: str, lists: dict[str, dict[int, str]]) -> dict[str, dict[int, int]]:
    """Map each list's numbers to classes, which lists share by name."""
    labels: dict[str, dict[int, int]] = {}
    known: dict[str, int] = {}
    for folder, names in lists.items():
        labels[folder] = {
            number: known[name] if name in known else draft.add_class(name, source, number)
            for number, name in names.items()
        }
        known |= {names[number]: label for number, label in labels[folder].items()}
    return labels


def _labels_for(label_file: str, labels: dict[str, dict[int, int]]) -> dict[int, int]:
    folder = max(filter(label_file.startswith, labels), key=len, default=None)
    if folder is None or (folder and not labels[folder]):
        raise LabelError(label_file, "has no list of classes in its folder, and those elsewhere differ. Add its own.")
    return labels[folder]


def _read_rows(draft: Draft, image: int, path: str, labels: dict[int, int], is_named: bool, is_pose: bool) -> None:
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            values = parse_row(line)
            if not values:
                continue
            box = _row_box(values[1:5] if is_pose else values[1:])
            if values[0] not in labels:
                if is_named or not values[0].is_integer() or not 0 <= values[0] < MAX_CLASSES:
                    known = f"the class names go from {min(labels)} to {max(labels)}" if is_named else "it is no class"
                    raise ValueError(f"starts with {values[0]:g}, but {known}")
                labels[int(values[0])] = draft.add_class(str(int(values[0])), path, int(values[0]))
        except ValueError as error:
            raise LabelError(path, f"line {line_number} ({line.strip()[:60]!r}) {error}.") from None
        draft.add_box(image, labels[int(values[0])], box)


def parse_row(line: str) -> list[float]:
    try:
        return list(map(float, line.split()))
    except ValueError:
        row = line.partition("#")[0].strip(" \t,;\ufeff\x1a")
    cells = _SEPARATOR.split(row) if row else []
    cells = row.split(",") if len(cells) == 1 else cells
    try:
        return [float(cell.strip('"').replace(",", ".")) for cell in cells]
    except ValueError:
        raise ValueError("is not a class number followed by coordinates") from None


def _row_box(values: list[float]) -> Box:
    if len(values) >= 13 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}:  # every third is a visibility
        raise ValueError("looks like a box and keypoints. Give the dataset a data.yaml with its kpt_shape")
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        hint = ". If one is a confidence, remove it" if len(values) == 5 else ""
        raise ValueError(f"has {len(values)} numbers after the class; a box has 4, a polygon 6, 8 or more{hint}")
    if max(values) > MAX_FRACTION:
        raise ValueError("looks like pixels. YOLO needs fractions: divide by the image's width and height")
    if len(values) > 4:
        return points_extent(values[::2], values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
