"""Pair a YOLO dataset's images with their label files."""

import os
import re
from functools import cached_property

from tightbox.datasets import layout
from tightbox.datasets.draft import Draft
from tightbox.datasets.formats.yolo_config import NAME_FILES, Config, descend, is_config, resolve
from tightbox.datasets.parsing import LabelError, read_bytes, read_lines
from tightbox.datasets.tree import Tree, name_key, native
from tightbox.images import is_image_name, walk

_ROW = re.compile(rb"^[^\w\n]*\w[\w.+-]*([ \t,;]+-?[\d.][\d.e+-]*){4}", re.MULTILINE)

Place = tuple[str, bool]  # as `Tree.locate` gives it
Pairs = dict[Place, str | None]  # each image's label file
Images = list[tuple[str | None, Place, str | None]]  # with the split first


def listed_images(draft: Draft, config: Config) -> Images:
    """The images of the folders and lists that a configuration names."""
    images: Images = []
    finder = _LabelFinder(draft.tree)
    for split, sources in config.sources.items():
        if split != "train" and sources == config.sources.get("train"):
            draft.notice("split repeats train", config.path, f"its {split} split is the training split, so was dropped")
            continue
        pairs: Pairs = {}
        for written in sources:
            if (found := finder.pairs_at(config, written)) is None:
                if split == "train":
                    raise LabelError(config.path, f"train is {written!r}, and nothing like it is there.")
                draft.notice("split not found", config.path, f"its {split} split, {written}, is not there")
            pairs |= found or {}
        images += [(split, place, label_file) for place, label_file in pairs.items()]
    if "test" not in config.sources and is_config(config.path):  # early Roboflow exports have the folder but no key
        known = {place for _, place, _ in images}
        for parts in (["test"], ["images", "test"]):
            folder = descend(os.path.dirname(config.path), parts)
            pairs = finder.pairs_under(folder) if folder and os.path.isdir(folder) else {}
            if any(pairs.values()):
                images += [("test", place, label_file) for place, label_file in pairs.items() if place not in known]
    return images


def label_files(tree: Tree) -> list[str]:
    """Text files that are named for an image, or that hold rows of boxes."""
    files = [path for path in tree.files(".txt") if os.path.basename(path).lower() not in NAME_FILES]
    labelled = {path for path in files if tree.has_image_for(path) or has_rows(path)}
    folders = {os.path.dirname(path) for path in labelled}
    return [p for p in files if p in labelled or (os.path.dirname(p) in folders and not peek(p).strip())]


def unlisted_images(draft: Draft) -> Images:
    """Without a configuration: the images of the label files, and the other images of their folders."""
    tree = draft.tree
    label_of: Pairs = {}
    for path in label_files(tree):
        place = tree.locate_own(path, "")
        if first := label_of.get(place):
            raise LabelError(path, f"labels the same image as {first}. Remove one, or give the folder of one.")
        label_of[place] = path
    for folder in {os.path.dirname(path) for path, found in label_of if found}:
        for names in tree.images_in(folder).values():
            places = [(folder + os.sep + name, True) for name in names]
            label_of |= dict.fromkeys([p for p in places if p not in label_of], label_of.get(places[0]))
    listed: dict[str, str] = {}
    for path in tree.files(".txt"):
        if (split := layout.split_of_list(path)) and not tree.has_image_for(path):
            listed |= {tree.locate(line, path)[0]: split for line in read_lines(path)}
    return [
        (listed.get(place[0]) or tree.split_of_folder(label or place[0]), place, label)
        for place, label in sorted(label_of.items())
    ]


class _LabelFinder:
    """Finds label files in the `labels` twin of an `images` folder, or beside the images."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._labels: dict[str, dict[str, str]] = {}

    def pairs_at(self, config: Config, written: str) -> Pairs | None:
        """Of a folder or a list of images; None if it is not there."""
        tree = self._tree
        source = resolve(tree, config, written)
        source = source or resolve(tree, config, layout.swap_folder(native(written), layout.IMAGE_FOLDERS, "labels"))
        if source is None:
            return None
        if os.path.isdir(source):
            return self.pairs_under(source)
        places = (tree.locate(line, source) for line in read_lines(source) if not line.startswith("#"))
        return {place: self._label_of(place[0]) for place in places}

    def pairs_under(self, top: str) -> Pairs:
        """The images under a folder, and those that its label files speak of but that are not in it."""
        pairs: Pairs = {}
        every_label: set[str] = set()
        for folder, names in walk(top):
            labels = self._labels_for(folder)
            every_label.update(labels.values())
            pairs |= {(folder + os.sep + n, True): _label_among(labels, n) for n in names if is_image_name(n)}
        for path in sorted(every_label - set(pairs.values())):
            place = self._tree.locate_own(path, "")
            if has_rows(path) or (place[1] and not peek(path).strip()):
                pairs.setdefault(place, path)
        return dict(sorted(pairs.items()))

    def _labels_for(self, image_folder: str) -> dict[str, str]:
        """By exact stem and, with a separator appended, by `name_key`."""
        if image_folder not in self._labels:
            labels = self._labels[image_folder] = {}
            for folder in filter(os.path.isdir, dict.fromkeys([image_folder, _label_folder(image_folder)])):
                for name in next(walk(folder))[1]:
                    if name.lower().endswith(".txt"):
                        labels[name[:-4]] = labels[name_key(name[:-4] + ".jpg") + os.sep] = folder + os.sep + name
        return self._labels[image_folder]

    def _label_of(self, image: str) -> str | None:
        folder, _, name = image.rpartition(os.sep)
        if labels := self._labels_for(folder):
            return _label_among(labels, name)
        # The image is missing or lies elsewhere, so its folder is no guide: take the only label file of its name.
        split, named = self._tree.split_of_folder(image), self._by_key.get(name_key(name), [])
        fitting = [path for path in named if split is None or self._tree.split_of_folder(path) in (split, None)]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for path in self._tree.files(".txt"):
            files.setdefault(name_key(layout.stem_of(path) + ".jpg"), []).append(path)
        return files


def _label_among(labels: dict[str, str], image_name: str) -> str | None:
    return labels.get(layout.stem_of(image_name)) or labels.get(name_key(image_name) + os.sep) or labels.get(image_name)


def _label_folder(image_folder: str) -> str:
    parts = image_folder.split(os.sep)
    for position in reversed(range(len(parts))):
        if parts[position].lower() in layout.IMAGE_FOLDERS:
            above = os.sep.join(parts[:position]) or os.sep
            twins = (descend(above, [name, *parts[position + 1 :]]) for name in ("labels", "label", "annotations"))
            return next(filter(None, twins), image_folder)
    return descend(image_folder, ["labels"]) or image_folder


def peek(path: str) -> bytes:
    is_small = os.path.isfile(path) and os.path.getsize(path) < 2**24
    return read_bytes(path).replace(b"\0", b"").replace(b"\r", b"\n") if is_small else b""


def has_rows(path: str) -> bool:
    return _ROW.search(peek(path)) is not None
