"""YOLO text files, with Ultralytics' data.yaml, Darknet's obj.data or neither."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from tightbox.datasets import layout
from tightbox.datasets.draft import MAX_FRACTION, Draft
from tightbox.datasets.parsing import MAX_CLASSES, LabelError, read_bytes, read_lines, read_text, read_yaml
from tightbox.datasets.shapes import Box, points_extent
from tightbox.datasets.tree import Tree, name_key, native
from tightbox.images import is_image_name, walk

_NAME_FILES = ("classes.txt", "labels.txt", "names.txt", "_darknet.labels", "obj.names")
_ROW = re.compile(rb"^\W*\w[\w.+-]*([ \t,;]+-?[\d.][\d.e+-]*){4}", re.MULTILINE)
_CONFIG_KEY = re.compile(rb"^\W*(names|train|val|valid)\W?\s*[:=]", re.MULTILINE | re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*;\s*|,\s+|\s+")


@dataclass
class _Config:
    path: str
    names: dict[int, str] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)  # folders and lists of each split
    base: str = ""
    has_keypoints: bool = False


def is_config(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml", ".data"))


def find_files(tree: Tree) -> list[str]:
    """The dataset's configuration if it has one, else its label files."""
    candidates = [tree.main_file] if tree.main_file else tree.files(".yaml", ".yml", ".data")
    keys = {path: set(_CONFIG_KEY.findall(_start(path).lower())) for path in candidates if is_config(path)}
    texts = [] if tree.main_file else tree.files(".txt")
    configs = [path for path in keys if len(keys[path]) > 1 or (keys[path] and (texts or tree.main_file))]
    if configs and (texts or tree.main_file):
        configs.sort(key=lambda p: (p.count(os.sep), p.endswith(".data"), layout.stem_of(p).lower() != "data"))
        return configs
    return _label_files(tree) if any(_ROW.search(_start(path)) for path in texts) else []


def read(draft: Draft, files: list[str]) -> None:
    tree = draft.tree
    config = _read_config(tree, files[0]) if is_config(files[0]) else _Config(tree.root)
    for other in files[1:] if is_config(files[0]) else []:
        draft.notice("file passed over", other, f"was not read, because {files[0]} was")
    names = config.names or _read_names(next(iter(_name_files(tree)), None))
    if not names:
        draft.notice("no class names", tree.root, "has no data.yaml or classes.txt, so classes are named by number")
    labels = {number: draft.add_class(name, config.path, number) for number, name in names.items()}
    images = _listed_images(draft, config) if config.sources else _unlisted_images(draft)
    if images and not any(label_file for _, _, label_file in images):
        raise LabelError(config.path, "none of its images has a .txt file, beside it or in a labels folder.")
    for split, place, label_file in images:
        with draft.collecting_errors():
            image = draft.add_image(place, label_file or config.path, split, fractions=True)
            if label_file:
                _read_rows(draft, image, label_file, labels, bool(names), config.has_keypoints)
            elif place[1]:
                draft.notice("no label file", place[0], "has no label file, so counts as showing no objects", split)


def _start(path: str) -> bytes:
    is_small = os.path.isfile(path) and os.path.getsize(path) < 2**24
    return read_bytes(path).replace(b"\0", b"").replace(b"\r", b"\n") if is_small else b""


def _read_rows(draft: Draft, image: int, path: str, labels: dict[int, int], is_named: bool, is_pose: bool) -> None:
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            values = _parse_row(line)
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


def _parse_row(line: str) -> list[float]:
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
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        hint = ". If one is a confidence, remove it" if len(values) == 5 else ""
        raise ValueError(f"has {len(values)} numbers after the class; a box has 4, a polygon 6, 8 or more{hint}")
    if max(values) > MAX_FRACTION:
        raise ValueError("looks like pixels. YOLO needs fractions: divide by the image's width and height")
    if len(values) > 4:
        return points_extent(values[::2], values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _read_config(tree: Tree, path: str) -> _Config:
    content: Any
    if path.lower().endswith(".data"):
        content = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in read_lines(path))}
    elif not isinstance(content := read_yaml(path), dict):
        raise LabelError(path, "needs the keys train, val and names.")
    content = {key.lower(): value for key, value in content.items() if value not in ("", "null", "~", "None")}
    config = _Config(path, base=base if isinstance(base := content.get("path"), str) else "")
    config.has_keypoints = "kpt_shape" in content
    for key, value in content.items():
        if split := layout.split_called(key) if key != "eval" else None:  # Darknet's `eval` names a metric
            config.sources[split] = _strings(path, key, value if isinstance(value, list) else [value])
    names = content.get("names")
    if isinstance(names, str):
        if (names_file := _resolve(tree, config, names)) is None:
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


def _name_files(tree: Tree) -> list[str]:
    files = tree.files(".names", *_NAME_FILES)
    named = [path for path in files if os.path.basename(path).lower() in _NAME_FILES or path.lower().endswith(".names")]
    for other in named[1:]:
        if read_lines(other) != read_lines(named[0]):
            raise LabelError(other, f"lists other classes than {named[0]}. Remove the one that is wrong.")
    return named


def _read_names(path: str | None) -> dict[int, str]:
    lines = read_lines(path) if path else []
    numbered = [re.fullmatch(rf"{number}[:,\s]\s*(.+)", line) for number, line in enumerate(lines)]
    return dict(enumerate([match[1] for match in numbered if match] if all(numbered) else lines))


def _resolve(tree: Tree, config: _Config, written: str) -> str | None:
    """Find a path that was written for another computer or working folder, by the longest tail that is here."""
    home, written = os.path.dirname(config.path), native(written)
    literal = os.path.normpath(os.path.join(home, native(config.base), written))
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
            if found := _descend(base, parts[start:]):
                return found
        if start == 0 and os.path.exists(literal):
            return literal
    return _descend(os.path.dirname(home), parts) if parts else None


def _descend(folder: str, parts: list[str]) -> str | None:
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


Images = list[tuple[str | None, tuple[str, bool], str | None]]  # split, place and label file


def _listed_images(draft: Draft, config: _Config) -> Images:
    tree, images = draft.tree, []
    finder = _LabelFinder()
    for split, sources in config.sources.items():
        if split != "train" and sources == config.sources.get("train"):
            draft.notice("split repeats train", config.path, f"its {split} split is the training split, so was dropped")
            continue
        places: dict[tuple[str, bool], None] = {}
        for written in sources:
            source = _resolve(tree, config, written)
            if source is None and split == "train":
                raise LabelError(config.path, f"train is {written!r}, and nothing like it is in {tree.root}.")
            if source is None:
                draft.notice("split not found", config.path, f"its {split} split, {written}, is not there")
            elif os.path.isdir(source):
                places |= dict.fromkeys(finder.images_under(source))
            else:
                places |= dict.fromkeys(tree.locate(line, source) for line in read_lines(source) if line[0] != "#")
        images += [(split, place, finder.label_of(place, tree)) for place in places]
    if "test" not in config.sources:  # early Roboflow exports have the folder without the key
        known = {place for _, place, _ in images}
        for folder in filter(None, (_descend(os.path.dirname(config.path), p) for p in (["test"], ["images", "test"]))):
            extra = [("test", p, finder.label_of(p, tree)) for p in finder.images_under(folder) if p not in known]
            images += extra if any(label_file for _, _, label_file in extra) else []
    return list(images)


def _label_files(tree: Tree) -> list[str]:
    """Text files that are named for an image, or that hold rows of boxes."""
    files = [path for path in tree.files(".txt") if os.path.basename(path).lower() not in _NAME_FILES]
    labelled = {path for path in files if tree.has_image_for(path) or _ROW.search(_start(path))}
    folders = {os.path.dirname(path) for path in labelled}
    return [p for p in files if p in labelled or (os.path.dirname(p) in folders and not _start(p).strip())]


def _unlisted_images(draft: Draft) -> Images:
    """Without a configuration: the images of the label files, and the other images of their folders."""
    tree = draft.tree
    label_of: dict[tuple[str, bool], str | None] = {}
    for path in _label_files(tree):
        place = tree.locate(layout.stem_of(path) + ".jpg", path, one_image=True)
        if first := label_of.get(place):
            raise LabelError(path, f"labels the same image as {first}. Remove one, or give the folder of one.")
        label_of[place] = path
    for folder in {os.path.dirname(path) for path, found in label_of if found}:
        for names in tree.images_in(folder).values():
            places = [(folder + os.sep + name, True) for name in names]
            label_of |= dict.fromkeys([p for p in places if p not in label_of], label_of.get(places[0]))
    listed = {}
    for path in tree.files(".txt"):
        if (split := layout.split_called(layout.stem_of(path))) and not tree.has_image_for(path):
            listed |= {tree.locate(line, path)[0]: split for line in read_lines(path)}
    return [
        (listed.get(place[0]) or tree.split_of_folder(label or place[0]), place, label)
        for place, label in sorted(label_of.items())
    ]


class _LabelFinder:
    """Pairs images with label files: in the `labels` twin of an `images` folder, or beside them."""

    def __init__(self) -> None:
        self._labels: dict[str, dict[str, str]] = {}
        self._by_key: dict[str, list[str]] | None = None

    def labels_for(self, image_folder: str) -> dict[str, str]:
        if image_folder not in self._labels:
            labels = self._labels[image_folder] = {}
            for folder in filter(os.path.isdir, [image_folder, _label_folder(image_folder)]):
                for name in next(walk(folder))[1]:
                    if name.lower().endswith(".txt"):
                        labels[name[:-4]] = labels[name_key(name[:-4] + ".jpg") + os.sep] = folder + os.sep + name
        return self._labels[image_folder]

    def label_of(self, place: tuple[str, bool], tree: Tree) -> str | None:
        folder, _, name = place[0].rpartition(os.sep)
        labels, key = self.labels_for(folder), name_key(name)
        if labels:
            return _label_among(labels, name)
        # The image is missing or lies elsewhere, so its folder is no guide: take the only label file of its name.
        if self._by_key is None:
            self._by_key = {}
            for path in tree.files(".txt"):
                self._by_key.setdefault(name_key(layout.stem_of(path) + ".jpg"), []).append(path)
        split = tree.split_of_folder(place[0])
        fitting = [p for p in self._by_key.get(key, []) if split is None or tree.split_of_folder(p) in (split, None)]
        return fitting[0] if len(fitting) == 1 else None

    def images_under(self, top: str) -> list[tuple[str, bool]]:
        """The images under a folder, and those that its label files speak of but that are missing."""
        places, expected, claimed = [], {}, set()
        for folder, names in walk(top):
            labels = self.labels_for(folder)
            for name in filter(is_image_name, names):
                places.append((folder + os.sep + name, True))
                claimed.add(_label_among(labels, name))
            if os.path.basename(folder).lower() not in layout.LABEL_FOLDERS:
                expected |= dict.fromkeys(labels.values(), folder)
        for path, folder in expected.items():
            if path not in claimed and _ROW.search(_start(path)):
                places.append((folder + os.sep + layout.stem_of(path) + ".jpg", False))
        return sorted(places)


def _label_among(labels: dict[str, str], image_name: str) -> str | None:
    return labels.get(layout.stem_of(image_name)) or labels.get(name_key(image_name) + os.sep) or labels.get(image_name)


def _label_folder(image_folder: str) -> str:
    parts = image_folder.split(os.sep)
    for position in reversed(range(len(parts))):
        if parts[position].lower() in layout.IMAGE_FOLDERS:
            above = os.sep.join(parts[:position]) or os.sep
            return _descend(above, ["labels", *parts[position + 1 :]]) or image_folder
    return _descend(image_folder, ["labels"]) or image_folder
