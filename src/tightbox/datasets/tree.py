"""The files of a dataset, and the search for the image that a label file means.

Paths are plain strings here and in the readers: a `Path` for each of a million images costs more than parsing them.
"""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from tightbox.datasets import layout
from tightbox.datasets.dataset import SPLIT_NAMES
from tightbox.datasets.parsing import LabelError
from tightbox.errors import TightboxError
from tightbox.images import IMAGE_SUFFIXES, is_image_name, walk

MAX_FILES = 20_000_000
_DEPTH_BESIDE_A_FILE = 4  # its folder may be a home folder, and not a dataset's


def name_key(name: str) -> str:
    """What stays the same when a name passes through Windows or macOS, or an image is saved in another format."""
    stem, dot, suffix = name.rpartition(".")
    if dot + suffix.lower() not in IMAGE_SUFFIXES:
        stem = name
    return stem.lower() if stem.isascii() else unicodedata.normalize("NFC", stem).lower()


def native(reference: str) -> str:
    return reference.strip().replace("\\", "/").replace("/", os.sep)


class Tree:
    """The folder that was given, or that the given label file lies in. Nothing is listed before it is needed."""

    def __init__(self, path: Path, images: Path | None = None) -> None:
        self.main_file = os.path.abspath(path) if path.is_file() else None
        self.root = os.path.dirname(self.main_file) if self.main_file else os.path.abspath(path)
        self.image_root = os.path.abspath(images) if images else None
        self._prefix = os.path.join(self.root, "")
        self._images: dict[str, dict[str, list[str]]] = {}
        self._likely: dict[tuple[str, str, str | None], list[str]] = {}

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
        return layout.split_called(stem) or by_folder or layout.split_in_name("val" if stem == "dev" else stem)

    def images_in(self, folder: str) -> dict[str, list[str]]:
        """The names of a folder's images, by `name_key`."""
        if folder not in self._images:
            found = self._images[folder] = {}
            listed = vars(self).get("folders", {}).get(folder)
            for name in listed or (next(walk(folder))[1] if os.path.isdir(folder) else []):
                if is_image_name(name):
                    found.setdefault(name_key(name), []).append(name)
        return self._images[folder]

    def has_image_for(self, label_file: str) -> bool:
        return name_key(layout.stem_of(label_file) + ".jpg") in self._folders_by_key

    def locate(self, reference: str, label_file: str, split: str | None = None) -> tuple[str, bool]:
        """The image that a file of many images' labels calls `reference`, and whether it is there.

        If it is not, the path is where it was expected. `split` is that of a row, in a file of several splits.
        """
        return self._locate(reference, label_file, label_file, split)

    def _locate(self, reference: str, label_file: str, origin: str, split: str | None = None) -> tuple[str, bool]:
        """`origin` is the label file, or its folder and a separator where the file's name tells nothing."""
        written, _, name = native(reference).rpartition(os.sep)
        key = name_key(name)
        if (likely := self._likely.get((origin, written, split))) is None:
            likely = self._likely[origin, written, split] = self._likely_folders(written, origin)
        for folder in likely:
            if names := self._images[folder].get(key):
                return folder + os.sep + _closest_name(names, name), True
        if key in self._folders_by_key:
            best = self._best_folders(key, written, origin, split)
            if len(best) > 1:
                cause = f"both {best[0]} and {best[1]} hold an image called {name}. Choose a folder with --images."
                raise LabelError(label_file, cause)
            if best:
                likely += best
                return best[0] + os.sep + _closest_name(self.images_in(best[0])[key], name), True
        return likely[0] + os.sep + name, False

    def locate_own(self, label_file: str, written: str) -> tuple[str, bool]:
        """The image of a label file that has only one: by the file's own name, since the name `written` inside it goes
        stale when files are renamed, and failing that by the written one."""
        stem, (folder, _, name) = layout.stem_of(label_file), native(written).rpartition(os.sep)
        origin = label_file.rpartition(os.sep)[0] + os.sep
        suffix = name[name.rfind(".") :] if is_image_name(name) else ".jpg"
        if is_image_name(stem) and not self.has_image_for(label_file):  # a.png.txt is for a.png.jpg, or else a.png
            suffix = ""
        place = self._locate(stem + suffix, label_file, origin)
        if place[1] or not name:
            return place
        other = self._locate(name if os.path.isabs(folder) else written, label_file, origin)
        # An image that has a label file of its own is not this one's.
        own_label = layout.stem_of(name) + label_file[label_file.rfind(".") :]
        is_taken = own_label != os.path.basename(label_file) and any(
            os.path.exists(os.path.join(os.path.dirname(path), own_label)) for path in (label_file, other[0])
        )
        return other if other[1] and not is_taken else place

    def _likely_folders(self, written: str, origin: str) -> list[str]:
        """Where the reference leads as it is written. The first is where a missing image is said to belong."""
        beside = os.path.dirname(origin)
        twin = layout.swap_folder(self.relative(beside), layout.LABEL_FOLDERS, "images")
        bases = [beside, os.path.join(self.root, twin)]
        if written:
            bases += [self.root, os.path.dirname(beside)]
        if self._is_bare(origin):
            bases.insert(0, self.root)
        bases = [self.image_root] if self.image_root else bases
        first, *others = dict.fromkeys(os.path.normpath(os.path.join(base, written)) for base in bases)
        self.images_in(first)
        return [first, *filter(self.images_in, others)]

    def _is_bare(self, label_file: str) -> bool:
        """Whether a file of many images' labels has neither images around it nor a folder that names its split."""
        if label_file.endswith(os.sep) or self.split_of_folder(label_file) or self.main_file:
            return False
        home = os.path.dirname(label_file) + os.sep
        return not any((folder + os.sep).startswith(home) for folder in self._folder_words)

    def _best_folders(self, key: str, written: str, origin: str, split: str | None) -> list[str]:
        """Of the folders with an image of this name, those whose path has most in common with the label's."""
        wanted = layout.telling_words(written) | layout.telling_words(self.relative(os.path.dirname(origin)))
        if not origin.endswith(os.sep):
            wanted |= {*layout.stem_of(origin).lower().split("_"), split or self.split_of_file(origin) or ""}
        words = self._folder_words
        # train/1.jpg must not stand in for a missing val/1.jpg, nor one video's frame for another's.
        foreign = set(SPLIT_NAMES) - wanted if self.split_of_folder(origin) else set()
        candidates = [folder for folder in self._folders_by_key[key] if not words[folder] & foreign]
        fit = {folder: (len(words[folder] & wanted), -len(words[folder])) for folder in candidates}
        best = max(fit.values(), default=(0, 0))
        if best[0] < len(wanted & self._all_words) and any(len(own & wanted) > best[0] for own in words.values()):
            return []
        return [folder for folder in candidates if fit[folder] == best]

    @cached_property
    def _folder_words(self) -> dict[str, frozenset[str]]:
        """Every folder with images. Labels that lie apart from any image also reach the image folders next door."""
        base, folders = self.root, self.folders
        if self.image_root:
            base, folders = self.image_root, _list_folders(self.image_root, 64)
        elif not any(is_image_name(name) for names in folders.values() for name in names):
            base, folders = os.path.dirname(self.root), {}
            is_split = layout.split_called(os.path.basename(self.root))
            for name in sorted(os.listdir(base)) if os.access(base, os.R_OK) else []:
                is_promising = name.lower() in layout.IMAGE_FOLDERS or (layout.split_called(name) and not is_split)
                if is_promising and os.path.isdir(os.path.join(base, name)):
                    folders |= _list_folders(os.path.join(base, name), _DEPTH_BESIDE_A_FILE)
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
