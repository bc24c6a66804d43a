"""Tell which format a folder or file is in."""

import os
import re
from collections import defaultdict

from tightbox.datasets import layout
from tightbox.datasets.formats import FORMATS, table, voc, yolo
from tightbox.datasets.formats.yolo_config import is_config
from tightbox.datasets.parsing import read_json, read_xml
from tightbox.datasets.tree import Tree
from tightbox.errors import TightboxError

_PEEK_BYTES = 16_384
_ONE_FILE_AN_IMAGE = ("voc", "labelme")
_SUFFIXES = (".json", ".xml", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xls", ".ods")


def find_label_files(tree: Tree) -> tuple[dict[str, list[str]], list[str]]:
    """The label files of each format that is there, in order of preference, and the files that fit none."""
    found: dict[str | None, list[str]] = defaultdict(list)
    for path in [tree.main_file] if tree.main_file else tree.files(*_SUFFIXES):
        found[_format_of(path)].append(path)
    if tree.main_file is None or None in found:
        found["yolo"] = yolo.find_files(tree, has_other_labels=any(found))
        found[None] = [path for path in found[None] if path not in found["yolo"][:1]]
    for name in _ONE_FILE_AN_IMAGE:
        # A file that is named for an image and lies among label files is a damaged one of those.
        kinds = {(os.path.dirname(path), path[-4:].lower()) for path in found[name]}
        damaged = {p for p in found[None] if (os.path.dirname(p), p[-4:].lower()) in kinds and tree.has_image_for(p)}
        found[name] += sorted(damaged)
        found[None] = [path for path in found[None] if path not in damaged]
    return {name: found[name] for name in FORMATS if found[name]}, found[None]


def choose_format(tree: Tree, files: dict[str, list[str]], others: list[str], wanted: str | None) -> str:
    """The first format that divides the images into splits or, if none does, the first."""
    if wanted is not None and wanted not in FORMATS:
        raise TightboxError(f"There is no format called {wanted!r}. Choose from {', '.join(FORMATS)}.")
    if wanted in files:
        return wanted
    if wanted or not files:
        for path in others[:20]:
            explain_unrecognised(path)
        raise TightboxError(
            f"{tree.main_file or tree.root}: no {wanted + ' ' if wanted else ''}labels found. "
            + _remedy(tree, others if wanted in (None, "csv") else [])
        )
    names = list(files)
    # One slip of labelImg's format button leaves a few text files among the XML files, or the reverse.
    most_files = max(len(files.get(name, ())) for name in _ONE_FILE_AN_IMAGE)
    if "yolo" in files and not is_config(files["yolo"][0]) and len(files["yolo"]) < most_files:
        names.sort(key=lambda name: name == "yolo")
    divided = (name for name in names if len(files) > 1 and _is_divided(tree, name, files[name]))
    return next(divided, names[0])


def _remedy(tree: Tree, others: list[str]) -> str:
    if tables := [path for path in others if path.lower().endswith((".csv", ".tsv"))]:
        return f"{tables[0]} {table.NO_HEADER}"
    files = [tree.main_file] if tree.main_file else tree.files(*_WORKBOOKS)
    if files and files[0].lower().endswith(_WORKBOOKS):
        return f"If {files[0]} holds them, save it as CSV in UTF-8."
    return f"Give a dataset's folder or its main file, in one of these formats: {', '.join(FORMATS)}."


def explain_unrecognised(path: str) -> None:
    """Raise if the reason that a file fits no format is that it is broken."""
    if path.lower().endswith(".json"):
        read_json(path, object)
    elif path.lower().endswith(".xml"):
        read_xml(path)


def _is_divided(tree: Tree, name: str, files: list[str]) -> bool:
    if name == "yolo" and is_config(files[0]):
        return yolo.is_divided(tree, files[0])
    splits = {
        tree.split_of_folder(p) if name in (*_ONE_FILE_AN_IMAGE, "yolo") else tree.split_of_file(p) for p in files
    }
    if name == "voc":
        splits |= {layout.split_of_list(path) or "train" for path in voc.split_lists(tree)}
    return len(splits - {None}) > 1


def _format_of(path: str) -> str | None:
    text = _peek(path)
    if text.startswith("<"):
        root = re.search(r"<(annotations?)[\s>/]", text, re.IGNORECASE)
        if root and root[1].lower() == "annotations":
            return "cvat"
        return "voc" if root else None
    if text.startswith(("{", "[")) and not path.lower().endswith((".csv", ".tsv")):
        return _format_of_json(text)
    if "region_shape_attributes" in text.lower():
        return "via"
    return "csv" if path.lower().endswith((".csv", ".tsv", ".txt")) and table.looks_like_labels(text) else None


def _format_of_json(text: str) -> str | None:
    def has(*keys: str) -> bool:
        return any(f'"{key}"' in text for key in keys)

    if text.startswith("["):
        if has("original_width", "rectanglelabels", "polygonlabels") or (has("data") and has("result")):
            return "label-studio"
        is_createml = has("annotations", "annotation") and has("coordinates", "image", "imagefilename")
        return "createml" if is_createml else None
    if has("_via_img_metadata", "shape_attributes") or (has("regions") and has("filename")):
        return "via"
    if re.search(r'"shapes"\s*:', text) and has("imagePath", "imageData", "points"):
        return "labelme"
    # Only a long file's ends are seen, and any list may come first. Label Studio's notes.json has categories alone.
    lists = "images|annotations|categories" if len(text) > _PEEK_BYTES else "images"
    return "coco" if re.search(rf'"({lists})"\s*:\s*\[\s*[{{\]]', text) else None


def _peek(path: str) -> str:
    """A file's start and end. Files in other encodings must be recognised too, to be refused by name."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            data = file.read(_PEEK_BYTES)
            if len(data) == _PEEK_BYTES:
                file.seek(max(_PEEK_BYTES, os.fstat(file.fileno()).st_size - _PEEK_BYTES))
                data += file.read()
    except OSError as error:
        raise TightboxError(f"{path}: cannot be read ({error.strerror}).") from error
    return data.replace(b"\0", b"").decode("ascii", "ignore").lstrip()
