"""Copy a COCO, YOLO or VOC dataset in its own layout, so that the copy refers to no label of the original."""

import os
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from tightbox.datasets import layout
from tightbox.datasets.dataset import Dataset
from tightbox.datasets.draft import Entry
from tightbox.datasets.formats import voc, yolo
from tightbox.datasets.formats.yolo_config import NAME_FILES, is_config, names_nearby, read_config
from tightbox.datasets.parsing import LabelError, read_text
from tightbox.datasets.tree import Tree
from tightbox.datasets.writing import write_file

_LABELS = frozenset({"labels"})
_POINTERS = ("path", "download")  # keys of a data.yaml that would lead back to the original


class DatasetCopy:
    """Files keep their paths below the folder that they share. Images from a folder named apart join them."""

    def __init__(self, dataset: Dataset, tree: Tree, labels: Mapping[str, Sequence[Entry]], out: Path) -> None:
        self._dataset, self._tree, self._out = dataset, tree, out
        images = {path for split in dataset.splits.values() for path in split.paths}
        self._missing = {problem.file for problem in dataset.problems if problem.kind == "missing image"}
        self._images = images - self._missing
        apart = tree.image_root and os.path.join(tree.image_root, "")
        self._apart = {
            p: p.removeprefix(apart) for p in images if apart and p.startswith(apart) and not tree.relative(p)
        }
        self._base = os.path.commonpath({tree.root, *map(os.path.dirname, {*labels, *self._images} - set(self._apart))})
        if dataset.format == "yolo":
            self._pair_with_labels(labels)
        # A list keeps its missing images, so that they can be restored, but none may lead out of the copy.
        for path in self._missing - set(self._apart):
            if not Path(path).is_relative_to(self._base):
                self._apart[path] = os.path.basename(path)

    def _pair_with_labels(self, labels: Mapping[str, Sequence[Entry]]) -> None:
        """YOLO finds a label file by its image's path: beside it, or in the `labels` twin of its `images` folder."""
        homes = {
            entry.path: layout.swap_folder(os.path.relpath(os.path.dirname(file), self._base), _LABELS, "images")
            for file, entries in labels.items()
            for entry in entries
        }
        by_folder = {os.path.dirname(path): home for path, home in homes.items()}
        for path in self._apart:
            if home := homes.get(path) or by_folder.get(os.path.dirname(path)):
                self._apart[path] = os.path.join(home, os.path.basename(path))

    def place_of(self, path: str) -> Path:
        return self._out / (self._apart.get(path) or os.path.relpath(path, self._base))

    def copy_all_but_labels(self, with_images: bool) -> None:
        files = [path for path in self._images if os.access(path, os.R_OK)] if with_images else []
        if self._dataset.format == "voc":
            lists = [path for path in self._tree.files(".txt") if "imagesets" in self._tree.relative(path).lower()]
            files += [] if self._tree.main_file else {*lists, *voc.split_lists(self._tree)}
        elif self._dataset.format == "yolo":
            files += self._tree.files(".names", *NAME_FILES)
            self._describe_yolo()
        for path in files:
            (place := self.place_of(path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, place)

    def _describe_yolo(self) -> None:
        """Configurations and lists hold paths, often absolute ones, so they are written anew."""
        config = yolo_config_file(self._tree)
        splits = {
            name: [self.place_of(path).relative_to(self._out) for path in split.paths]
            for name, split in self._dataset.splits.items()
        }
        has_names = bool(self._tree.files(".names", *NAME_FILES)) or not names_nearby(self._tree)
        if config is None and self._tree.main_file is None and has_names:
            if any(layout.split_of_list(path) for path in self._tree.files(".txt")):
                for name, images in splits.items():
                    self._write_list(name, images)
            return
        splits_in = defaultdict(set)
        for name, images in splits.items():
            for folder in {folder for image in images for folder in image.parents}:
                splits_in[folder].add(name)
        content: dict[str, Any] = {}
        for name, images in splits.items():
            folder, *others = {image.parent for image in images} or [Path()]
            is_own = not others and folder != Path() and splits_in[folder] == {name}
            is_whole = self._missing.isdisjoint(self._dataset.splits[name].paths)
            content[name] = folder.as_posix() if is_own and is_whole else self._write_list(name, images)
        # Reading drops a split that repeats the training split, but trainers insist on a `val`.
        sources = read_config(self._tree, config).sources if config else {}
        if "train" in content:
            content |= {name: content["train"] for name in sources if sources[name] == sources.get("train")}
        content["names"] = dict(zip(self._dataset.category_ids, self._dataset.names, strict=True))
        text = yaml.safe_dump(content | _other_keys(config), allow_unicode=True, sort_keys=False)
        write_file(self._out / "data.yaml", text.encode())

    def _write_list(self, split: str, images: list[Path]) -> str:
        write_file(self._out / f"{split}.txt", os.fsencode("".join(f"./{image.as_posix()}\n" for image in images)))
        return f"{split}.txt"


def yolo_config_file(tree: Tree) -> str | None:
    return next(filter(is_config, yolo.find_files(tree, has_other_labels=False)[:1]), None)


def yolo_has_keypoints(tree: Tree) -> bool:
    return (config := yolo_config_file(tree)) is not None and read_config(tree, config).has_keypoints


def _other_keys(config: str | None) -> dict[str, Any]:
    """What a data.yaml says beside its splits and classes, such as the shape of a pose and the licence."""
    if config is None or config.lower().endswith(".data"):
        return {}
    try:
        content = yaml.safe_load(read_text(config))
    except (yaml.YAMLError, ValueError) as error:
        raise LabelError(config, f"is not valid YAML: {' '.join(str(error).split())}") from error
    return {
        key: value
        for key, value in content.items()
        if str(key).lower() not in ("names", *_POINTERS) and not layout.split_called(str(key))
    }
