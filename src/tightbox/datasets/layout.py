"""What the names of files and folders say: which split they hold, and which folders belong together."""

import os
import re
from functools import lru_cache

_SPLITS = {
    **dict.fromkeys(["train", "training", "trainset", "trn"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "eval", "minival"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}
IMAGE_FOLDERS = frozenset({"images", "image", "img", "imgs", "jpegimages", "photos", "pictures", "frames"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "annots", "anns", "ann", "xml", "xmls"})
_FILLER = IMAGE_FOLDERS | LABEL_FOLDERS | {"", ".", "..", "data", "dataset", "set", "obj", "split", "dev", "default"}
_LIST_FILLER = _FILLER | {"list", "autosplit", "file", "files", "ids"}


def tokens(name: str) -> list[str]:
    """The words of a name, in lower case: `instances_Train2017` has `instances` and `train`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_called(word: str) -> str | None:
    """The split that a word means as a whole, such as `Valid` or `val2017`."""
    return _SPLITS.get(word.strip().lower().rstrip("0123456789_- "))


def split_in_name(stem: str) -> str | None:
    """The split that a label file's name mentions. `train_val` is neither of the two."""
    found = [_SPLITS[word] for word in tokens(stem) if word in _SPLITS]
    return found[-1] if found and found[-2:] != ["train", "val"] else None


def split_of_list(path: str) -> str | None:
    """The split of a list of images: `val2017.txt` and `train_list.txt` have one, VOC's `cat_train.txt` has none."""
    words = [word for word in tokens(stem_of(path)) if word not in _LIST_FILLER]
    return _SPLITS.get(words[0]) if len(words) == 1 else None


@lru_cache(maxsize=4096)
def split_in_folders(folders: str) -> str | None:
    """The split of the innermost folder that is named for one: `obj_train_data` is, `train_station` is not."""
    for folder in reversed(folders.split(os.sep)):
        words = [word for word in tokens(folder) if word not in _FILLER]
        if words and words[-1] in _SPLITS:
            return split_in_name(folder)
    return None


def telling_words(folders: str) -> frozenset[str]:
    """The parts of a path that tell one image folder from another, with every spelling of a split made the same."""
    parts = folders.split(os.sep)
    splits = {split for part in parts if (split := split_in_folders(part))}
    return frozenset(splits.union(part.lower() for part in parts if part.lower() not in _FILLER))


def stem_of(path: str) -> str:
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


def swap_folder(folder: str, names: frozenset[str], replacement: str) -> str:
    """Replace the innermost folder that has one of these names, as from `labels/train` to `images/train`."""
    parts = folder.split(os.sep)
    for position in reversed(range(len(parts))):
        if parts[position].lower() in names:
            return os.sep.join([*parts[:position], replacement, *parts[position + 1 :]])
    return folder
