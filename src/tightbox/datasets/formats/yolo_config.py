"""A YOLO dataset's data.yaml or obj.data: its class names, and where its splits are."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from tightbox.datasets import layout
from tightbox.datasets.parsing import LabelError, read_lines, read_yaml
from tightbox.datasets.tree import Tree, native

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
NAME_FILES = ("classes.txt", "labels.txt", "names.txt", "_darknet.labels", "obj.names")


@dataclass
class Config:
    path: str
    names: dict[int, str] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)  # folders and lists of each split
    base: str = ""
    has_keypoints: bool = False


def is_config(path: str) -> bool:
    return path.lower().endswith(CONFIG_SUFFIXES)


def read_config(tree: Tree, path: str) -> Config:
    content: Any
    if path.lower().endswith(".data"):
        content = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in read_lines(path))}
    elif not isinstance(content := read_yaml(path), dict):
        raise LabelError(path, "needs the keys train, val and names.")
    content = {key.lower(): value for key, value in content.items() if value not in ("", "null", "~", "None")}
    config = Config(path, base=base if isinstance(base := content.get("path"), str) else "")
    config.has_keypoints = "kpt_shape" in content
    for key, value in content.items():
        if split := layout.split_called(key) if key != "eval" else None:  # Darknet's `eval` names a metric
            config.sources[split] = _strings(path, key, value if isinstance(value, list) else [value])
    names = content.get("names")
    if isinstance(names, str):
        if (names_file := resolve(tree, config, names)) is None:
            raise LabelError(path, f"names is {names!r}, which is neither a list of classes nor a file that is there.")
        config.names = _read_names(names_file)
    elif isinstance(names, list):
        config.names = dict(enumerate(_strings(path, "names", names)))
    elif names:
        if not all(key.isdecimal() and len(key) < 10 for key in names):
            raise LabelError(path, "names must map class numbers to names, as in `0: person`.")
        config.names = dict(zip(map(int, names), _strings(path, "names", list(names.values())), strict=True))
    count = content.get("nc", content.get("classes"))
    if config.names and isinstance(count, str) and count.isdecimal() and count != str(len(config.names)):
        raise LabelError(path, f"says that there are {count} classes, but names {len(config.names)}. Mend either.")
    return config


def _strings(path: str, key: str, values: list[Any]) -> list[str]:
    if not all(isinstance(value, str) and "\0" not in value for value in values):
        raise LabelError(path, f"{key} must hold plain text.")
    return values


def names_nearby(tree: Tree) -> dict[str, dict[int, str]]:
    """The lists of classes, training's first, by the folder that each holds for. That is "" where they all agree.

    labelImg writes a list into each folder, in the order in which the classes came up there.
    """
    files = list(filter(_is_name_file, tree.files(".names", *NAME_FILES))) or _name_files_above(tree)
    lists: dict[str, dict[int, str]] = {}
    for path in sorted(files, key=lambda path: tree.split_of_folder(path) != "train"):
        names = read_config(tree, path).names if is_config(path) else _read_names(path)
        if lists.setdefault(os.path.dirname(path) + os.sep, names) != names:
            raise LabelError(path, "lists other classes than a file beside it. Remove the one that is wrong.")
    first = next(iter(lists.values()), {})
    return {"": first} if all(names == first for names in lists.values()) else lists


def _name_files_above(tree: Tree) -> list[str]:
    """For a part of a dataset, such as one split's list or folder."""
    above, own = os.path.split(tree.root)
    paths = [os.path.join(tree.root, "data.yaml")]
    if layout.split_called(own) or own.lower() in layout.IMAGE_FOLDERS | layout.LABEL_FOLDERS:
        paths += [os.path.join(above, name) for name in ("data.yaml", *NAME_FILES)]
    return list(filter(os.path.isfile, paths))[:1]


def _is_name_file(path: str) -> bool:
    return os.path.basename(path).lower() in NAME_FILES or path.lower().endswith(".names")


def _read_names(path: str) -> dict[int, str]:
    lines = read_lines(path)
    numbered = [re.fullmatch(rf"{number}[:,\s]\s*(.+)", line) for number, line in enumerate(lines)]
    return dict(enumerate([match[1] for match in numbered if match] if all(numbered) else lines))


def resolve(tree: Tree, config: Config, written: str) -> str | None:
    """Find a path that was written for another computer or working folder, by the longest tail that is here."""
    home, written = os.path.dirname(config.path), native(written)
    literal = os.path.normpath(os.path.join(home, native(config.base), written))
    if home.startswith(os.path.join(literal, "")):
        return None  # a folder above the dataset, such as /, is a slip and could take hours to search
    # Roboflow's `../train/images` means the folder inside, even if a neighbour has one too.
    if not written.startswith("..") and os.path.exists(literal):
        return literal
    parts = [part for part in os.path.join(native(config.base), written).split(os.sep) if part not in ("", ".", "..")]
    for start in range(len(parts)):
        if layout.split_in_folders(os.sep.join(parts[:start][-1:])) and not layout.split_in_name(
            "_".join(parts[start:])
        ):
            break  # `val/images` does not mean `images`
        for base in dict.fromkeys([home, tree.root]):
            if found := descend(base, parts[start:]):
                return found
        if start == 0 and os.path.exists(literal):
            return literal
    return None


def descend(folder: str, parts: list[str]) -> str | None:
    """Follow a path in any letter case and any spelling of a split."""
    for part in parts:
        names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        alike = [name for name in names if _spelling(name) == _spelling(part)]
        if not alike:
            return None
        folder = os.path.join(folder, part if part in alike else min(alike))
    return folder


def _spelling(name: str) -> str:
    return (name.isalpha() and layout.split_called(name)) or name.lower()
