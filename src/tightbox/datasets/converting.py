"""Write a dataset in another format, into a folder of its own."""

import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tightbox.datasets.checking import log_notices
from tightbox.datasets.dataset import IMAGE_FAULTS, Dataset
from tightbox.datasets.reading import read_dataset, require_sound_labels
from tightbox.datasets.splitting import require_sizes
from tightbox.datasets.tree import name_key
from tightbox.datasets.writing import WRITERS, FileNames
from tightbox.errors import TightboxError
from tightbox.images import FilePath, is_image_name

logger = logging.getLogger(__name__)

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]|^[.\s#]|[.\s]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # devices on Windows
_MAX_STEM_BYTES = 200


def convert_dataset(
    data: Dataset | FilePath, to: str, out: FilePath, *, copy_images: bool = True, voc_origin: int = 0, **reading: Any
) -> Path:
    """Write the mended labels as `coco`, `yolo` or `voc`, with copies of the images, to a new or empty folder.

    `voc_origin` holds for the VOC files that are read and for those that are written. With a path, `reading` goes to
    `read_dataset`.
    """
    if to.lower() not in WRITERS:
        raise TightboxError(f"Cannot convert to {to!r}. Choose from {', '.join(WRITERS)}.")
    folder = Path(out).expanduser()
    require_free(folder, [data.root if isinstance(data, Dataset) else Path(data).expanduser()])
    dataset = data if isinstance(data, Dataset) else read_dataset(data, voc_origin=voc_origin, **reading)
    require_free(folder, image_folders(dataset))
    check_losses(dataset, to.lower())
    with filled_whole(folder):
        write_converted(dataset, to.lower(), folder, copy_images, voc_origin)
    return folder


def write_converted(dataset: Dataset, to: str, out: Path, copy_images: bool, voc_origin: int = 0) -> None:
    writer = WRITERS[to]
    names = _file_names(dataset, apart="{split}" in writer.image_folder)
    writer.write(dataset, names, out, voc_origin)
    if copy_images:
        _copy_images(dataset, names, out, writer.image_folder)


@contextmanager
def filled_whole(folder: Path) -> Iterator[None]:
    """Make a new or empty folder, and undo it if the block fails: half a dataset would pass for a whole one."""
    existed = folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException as error:
        for leftover in folder.iterdir() if existed else [folder]:
            leftover.unlink() if leftover.is_file() else shutil.rmtree(leftover, ignore_errors=True)
        if isinstance(error, OSError):
            raise TightboxError(f"{error.filename or folder}: {error.strerror}. Nothing was written.") from error
        raise


def _faulty_images(dataset: Dataset) -> set[str]:
    return {problem.file for problem in dataset.problems if problem.kind in IMAGE_FAULTS}


def image_folders(dataset: Dataset) -> set[Path]:
    """The images may lie away from the main file. A folder above that file is no part of the dataset."""
    images = {path for split in dataset.splits.values() for path in split.paths} - _faulty_images(dataset)
    return set(map(Path, set(map(os.path.dirname, images)))) - set(dataset.root.parents)


def require_free(out: Path, sources: Iterable[Path]) -> None:
    place = out.resolve()  # `new/../full` is not there until `new` is made
    if any(map(place.is_relative_to, map(Path.resolve, sources))):
        raise TightboxError(f"{out} lies inside the dataset, which is never written to. Choose a folder outside it.")
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise TightboxError(f"{out} is there already and is not an empty folder. Choose a new one.")


def check_losses(dataset: Dataset, to: str) -> None:
    """Raise on what cannot be written in this format, and tell of what it leaves out."""
    require_sound_labels(dataset, dataset.splits)
    for split in dataset.splits.values():
        require_sizes(split, as_fractions=to == "yolo")
    log_notices(dataset.problems)
    if to == "yolo" and (crowd := sum(int(split.crowd.sum()) for split in dataset.splits.values())):
        logger.warning("YOLO cannot mark boxes as crowd or difficult, so %d such boxes were left out.", crowd)
    if to == "voc" and len(set(dataset.names)) < len(dataset.names):
        logger.warning("VOC knows classes by name alone, so those that share a name were merged.")


def _file_names(dataset: Dataset, apart: bool) -> FileNames:
    """A plain name for each image, unique in any letter case within its split or, unless `apart`, in all."""
    names: FileNames = {}
    taken: dict[str, int] = {}
    renamed = 0
    for split_name, split in dataset.splits.items():
        taken, names[split_name] = {} if apart else taken, []
        for original in map(os.path.basename, split.paths):
            stem, suffix = os.path.splitext(original) if is_image_name(original) else (original, ".jpg")
            stem = _UNSAFE.sub("_", _UNSAFE.sub("_", stem).encode()[:_MAX_STEM_BYTES].decode(errors="ignore"))
            stem = f"_{stem}" if not stem or _RESERVED.fullmatch(stem) else stem
            name, first = stem + suffix, name_key(stem + suffix)
            while name_key(name) in taken:
                taken[first] += 1
                name = f"{stem}_{taken[first]}{suffix}"
            taken[name_key(name)] = 1
            names[split_name].append(name)
            renamed += name != original
    if renamed:
        logger.warning("%d images were renamed, since their names clash or are not plain image names.", renamed)
    return names


def _copy_images(dataset: Dataset, names: FileNames, out: Path, image_folder: str) -> None:
    faulty = _faulty_images(dataset)
    for split_name, split in dataset.splits.items():
        folder = out / image_folder.format(split=split_name)
        folder.mkdir(parents=True, exist_ok=True)
        for path, name in zip(split.paths, names[split_name], strict=True):
            if path not in faulty:
                shutil.copyfile(path, folder / name)
