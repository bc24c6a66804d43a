"""The files of a dataset, and the search for the image that a label file means.

Paths are plain strings here and in the readers: a `Path` for each of a million images costs more than parsing them.
"""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from tightbox.datasets import layout
from tightbox.datasets.parsing import LabelError
from tightbox.errors import TightboxError
from tightbox.images import is_image_name, walk

MAX_FILES = 20_000_000
_DEPTH_BESIDE_A_FILE = 4  # its folder may be a home folder, and not a dataset's


def name_key(name: str) -> str:
    """What stays the same when a name passes through Windows or macOS, or an image is saved in another format."""
    stem = name.rpartition(".")[0] if is_image_name(name) else name
    return stem.lower() if stem.isascii() else unicodedata.normalize("NFC", stem).lower()


def native(reference: str) -> str:
    return reference.strip().replace("\\", "/").replace("/", os.sep)


class Tree:
    """The folder that was given, or that the given label file lies in. Nothing is listed before it is needed."""

    def __init__(self, path: Path, images: Path | None = None) -> None:
        self.main_file = os.path.abspath(path) if path.is_file() else None
        self.root = os.path.dirname(self.main_file) if self.main_file else os.path.abspath(path)
        self._image_root = os.path.abspath(images) if images else None
        self._prefix = os.path.join(self.root, "")
        self._images: dict[str, dict[str, list[str]]] = {}
        self._likely: dict[tuple[str, str], list[str]] = {}

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """Each folder's file names."""
        return _list_folders(self.root, _DEPTH_BESIDE_A_FILE if self.main_file else 64)

    def files(self, *suffixes: str) -> list[str]:
        listing = self.folders.items()
        return [
            folder + os.sep + name for folder, names in listing for name in names if name.lower().endswith(suffixes)
        ]

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix) if (path + os.sep).startswith(self._prefix) and path != self.root else ""

    def split_of_folder(self, path: str) -> str | None:
        """The split that the folders above a file name."""
        return layout.split_in_folders(self.relative(path).rpartition(os.sep)[0])

    def split_of_file(self, path: str) -> str | None:
        """The split of a file that labels many images."""
        stem = layout.stem_of(path)
        by_folder = self.split_of_folder(path)
        return layout.split_called(stem) or by_folder or layout.split_in_name(stem)

    def images_in(self, folder: str) -> dict[str, list[str]]:
        """The names of a folder's images, by `name_key`."""
        if folder not in self._images:
            found = self._images[folder] = {}
            for name in next(walk(folder))[1] if os.path.isdir(folder) else []:
                if is_image_name(name):
                    found.setdefault(name_key(name), []).append(name)
        return self._images[folder]

    def has_image_for(self, label_file: str) -> bool:
        return name_key(layout.stem_of(label_file) + ".jpg") in self._folders_by_key

    def locate(self, reference: str, label_file: str, *, one_image: bool = False) -> tuple[str, bool]:
        """The image that a label file calls `reference`, and whether it is there. If not, where it was expected.

        `one_image` says that the label file is named for its image, and not for a split.
        """
        written, _, name = native(reference).rpartition(os.sep)
        key = name_key(name)
        origin = label_file.rpartition(os.sep)[0] + os.sep if one_image else label_file
        if (likely := self._likely.get((origin, written))) is None:
            likely = self._likely[origin, written] = self._likely_folders(written, origin)
        for folder in likely:
            if names := self.images_in(folder).get(key):
                return folder + os.sep + _closest_name(names, name), True
        if key in self._folders_by_key and (best := self._best_folder(key, written, origin, label_file)):
            likely.append(best)
            return best + os.sep + _closest_name(self.images_in(best)[key], name), True
        return likely[0] + os.sep + name, False

    def _likely_folders(self, written: str, origin: str) -> list[str]:
        """Where the reference leads as it is written. The first is where a missing image is said to belong."""
        beside = os.path.dirname(origin)
        twin = layout.swap_folder(self.relative(beside), layout.LABEL_FOLDERS, "images")
        bases = [beside, os.path.join(self.root, twin)]
        if written:
            bases += [self.root, os.path.dirname(beside)]
        if not origin.endswith(os.sep) and not self.split_of_folder(origin):
            bases.insert(0, self.root if written else beside)
        bases = [self._image_root] if self._image_root else bases
        return list(dict.fromkeys(os.path.normpath(os.path.join(base, written)) for base in bases))

    def _best_folder(self, key: str, written: str, origin: str, label_file: str) -> str | None:
        """Of the folders with an image of this name, the one whose path has most in common with the label's."""
        wanted = layout.telling_words(written) | layout.telling_words(self.relative(os.path.dirname(origin)))
        if not origin.endswith(os.sep):
            wanted |= {*layout.stem_of(origin).lower().split("_"), self.split_of_file(origin) or ""}
        words = self._folder_words
        fit = {folder: (len(words[folder] & wanted), -len(words[folder])) for folder in self._folders_by_key[key]}
        best, *others = sorted(fit, key=fit.__getitem__, reverse=True)
        # train/1.jpg must not stand in for a missing val/1.jpg.
        if fit[best][0] < len(wanted & self._all_words) and any(len(w & wanted) > fit[best][0] for w in words.values()):
            return None
        if others and fit[others[0]] == fit[best]:
            raise LabelError(
                label_file, f"both {best} and {others[0]} hold an image called {key}. Choose a folder with --images."
            )
        return best

    @cached_property
    def _folder_words(self) -> dict[str, frozenset[str]]:
        """Every folder with images. Labels that lie apart from any image also reach the image folders next door."""
        base, folders = self.root, self.folders
        if self._image_root:
            base, folders = self._image_root, _list_folders(self._image_root, 64)
        elif not any(is_image_name(name) for names in folders.values() for name in names):
            base, folders = os.path.dirname(self.root), {}
            for name in sorted(os.listdir(base)) if os.access(base, os.R_OK) else []:
                neighbour = os.path.join(base, name)
                if (name.lower() in layout.IMAGE_FOLDERS or layout.split_called(name)) and os.path.isdir(neighbour):
                    folders |= _list_folders(neighbour, _DEPTH_BESIDE_A_FILE)
        holding = [folder for folder, names in folders.items() if any(map(is_image_name, names))]
        return {folder: layout.telling_words(folder[len(base) :]) for folder in holding}

    @cached_property
    def _all_words(self) -> frozenset[str]:
        return frozenset().union(*self._folder_words.values())

    @cached_property
    def _folders_by_key(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for folder in self._folder_words:
            for key in self.images_in(folder):
                folders[key].append(folder)
        return folders


def _closest_name(names: list[str], wanted: str) -> str:
    if len(names) == 1:
        return names[0]
    stem = layout.stem_of(wanted) if is_image_name(wanted) else wanted
    return max(names, key=lambda name: (name == wanted, layout.stem_of(name) == stem, name.lower() == wanted.lower()))


def _list_folders(root: str, depth: int) -> dict[str, list[str]]:
    folders, count = {}, 0
    for folder, names in walk(root, depth):
        folders[folder] = names
        count += len(names)
        if count > MAX_FILES:
            raise TightboxError(f"{root} holds more than the limit of {MAX_FILES:,} files. Give the dataset's folder.")
    return folders
