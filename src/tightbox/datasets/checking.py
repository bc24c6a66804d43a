"""Look a dataset over before time is spent on it."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets.dataset import IMAGE_FAULTS, Dataset, Problem, Split
from tightbox.datasets.duplicates import identical_files, look_alikes, thumbnail
from tightbox.datasets.measuring import damaged_image
from tightbox.datasets.preview import save_sheet
from tightbox.datasets.reading import list_problems, read_dataset
from tightbox.datasets.report import SMALL_SIDE, BoxSizes, Report, measure_boxes, summarise
from tightbox.datasets.splitting import split_named
from tightbox.errors import TightboxError
from tightbox.images import FilePath, read_image, verify_image

logger = logging.getLogger(__name__)

DEFAULT_SIZE = 640

Thumbnails = dict[str, dict[str, NDArray[np.uint8]]]  # by split and path


def check_dataset(
    data: Dataset | FilePath,
    *,
    size: int | None = None,
    splits: Collection[str] | None = None,
    sheet: FilePath | None = None,
    progress: Callable[[int, int], None] | None = None,
    **reading: Any,
) -> Report:
    """Decode every image and report all that is wrong.

    Args:
        data: With a path, `reading` goes to `read_dataset`, and labels that cannot be read are listed, not raised.
        size: The long side that training will scale images to.
        splits: Check only these.
        sheet: Where to save a contact sheet with the boxes drawn.
        progress: Called with the number of images done and their total.
    """
    dataset = data if isinstance(data, Dataset) else read_dataset(data, strict=False, **reading)
    if sheet is not None and any(os.path.abspath(sheet) in split.paths for split in dataset.splits.values()):
        raise TightboxError(f"{sheet} is one of the dataset's images. Choose another name for the contact sheet.")
    chosen = dict(split_named(dataset, name) for name in splits) if splits else dataset.splits
    problems = [problem for problem in dataset.problems if problem.split in (None, *chosen)]
    boxes = measure_boxes(next(iter(chosen.values())), DEFAULT_SIZE if size is None else size)
    thumbnails = _decode_all(chosen, problems, progress)
    copies = _identical_images(chosen)
    problems += copies + _similar_images(thumbnails, {problem.file for problem in copies})
    problems += _class_problems(dataset, chosen)
    problems += _size_problems(dataset, boxes)
    problems.sort(key=lambda problem: (problem.severity, problem.kind))
    if sheet is not None:
        save_sheet(dataset, list(chosen.values()), problems, Path(sheet))
    counts = {name: summarise(split, dataset.names) for name, split in chosen.items()}
    return Report(dataset.format, str(dataset.root), dataset.names, dataset.category_ids, counts, boxes, problems)


def require_trainable(dataset: Dataset, train: Split, val: Split | None, size: int | None) -> None:
    """The checks of `check_dataset` that need no decoding, on these images alone. Logs notices and raises on errors.

    `size` is None where box sizes are of no concern, as in training on tiles.
    """
    chosen = {"train": train} if val is None else {"train": train, "val": val}
    paths = dict.fromkeys(path for split in chosen.values() for path in split.paths)
    used = [name for name, split in dataset.splits.items() if _shares_images(split, chosen.values())]
    problems = [
        problem
        for problem in dataset.problems
        if (problem.file in paths if problem.kind in IMAGE_FAULTS else problem.split in (None, *used))
    ]
    faulty = {problem.file for problem in problems if problem.kind in IMAGE_FAULTS}
    for path in (path for path in paths if path not in faulty):
        try:
            verify_image(path)
        except TightboxError as error:
            problems.append(damaged_image(path, error, None))
    problems += _class_problems(dataset, chosen)
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise TightboxError(f"The dataset cannot be trained on as it is:\n{list_problems(errors)}")
    if val is not None:
        problems += [problem for problem in _identical_images(chosen) if problem.kind == "image in two splits"]
    if size is not None:
        problems += _size_problems(dataset, measure_boxes(train, size))
    log_notices(problems)


def log_notices(problems: Iterable[Problem]) -> None:
    """One line for each kind of problem."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    by_kind.pop("several formats", None)  # reading has said so
    for first, *others in by_kind.values():
        more = f" ({len(others):,} more like it; `tightbox check` lists them)" if others else ""
        logger.warning("%s%s", first, more)


def _shares_images(split: Split, others: Iterable[Split]) -> bool:
    return any(len(other) and other.encoded_paths[0] in split.encoded_paths for other in others)


def _decode_all(
    splits: Mapping[str, Split], problems: list[Problem], progress: Callable[[int, int], None] | None
) -> Thumbnails:
    """Add a problem for each image that does not decode, and return the others' thumbnails."""

    def decode(path: str) -> NDArray[np.uint8] | TightboxError:
        try:
            return thumbnail(read_image(path))
        except TightboxError as error:
            return error

    faulty = {problem.file for problem in problems if problem.kind in IMAGE_FAULTS}
    images = [(name, path) for name, split in splits.items() for path in split.paths if path not in faulty]
    thumbnails: Thumbnails = {name: {} for name in splits}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for done, result in enumerate(pool.map(decode, [path for _, path in images])):
            name, path = images[done]
            if isinstance(result, TightboxError):
                problems.append(damaged_image(path, result, name))
            else:
                thumbnails[name][path] = result
            if progress:
                progress(done + 1, len(images))
    return thumbnails


def _identical_images(splits: Mapping[str, Split]) -> list[Problem]:
    images = [(name, path) for name, split in splits.items() for path in split.paths]
    problems = []
    for first, *others in identical_files([path for _, path in images]):
        first_split, first_path = images[first]
        for name, path in (images[other] for other in others):
            if name == first_split:
                problems.append(Problem("notice", "duplicate image", path, f"is a copy of {first_path}", name))
            else:
                alias = "" if path == first_path else f", as {first_path}"
                message = f"is in {name} and also in {first_split}{alias}, which flatters the {name} score"
                problems.append(Problem("notice", "image in two splits", path, message, name))
    return problems


def _similar_images(thumbnails: Thumbnails, reported: set[str]) -> list[Problem]:
    filled = [(name, list(small), np.stack(list(small.values()))) for name, small in thumbnails.items() if small]
    problems = []
    for position, (name, paths, queries) in enumerate(filled):
        for earlier, earlier_paths, known in filled[:position]:
            for query, match in look_alikes(queries, known):
                if paths[query] not in reported:
                    message = f"is in {name} and looks the same as {earlier_paths[match]} in {earlier}"
                    problems.append(Problem("notice", "similar images in two splits", paths[query], message, name))
    return problems


def _class_problems(dataset: Dataset, splits: Mapping[str, Split]) -> list[Problem]:
    root = str(dataset.root)
    name, first = next(iter(splits.items()))
    counts = first.class_counts(len(dataset.names))
    if not counts.any():
        return [Problem("error", "no boxes", root, f"the {name} split has no boxes.", name)]
    problems = [
        Problem("notice", "no boxes", root, f"the {other} split has no boxes", other)
        for other, split in splits.items()
        if not len(split.objects)
    ]
    if name == "train":
        for label in np.flatnonzero(counts == 0):
            message = f"{dataset.names[label]} has no box to be learnt from"
            problems.append(Problem("notice", "class without boxes", root, message, name))
    return problems


def _size_problems(dataset: Dataset, boxes: BoxSizes | None) -> list[Problem]:
    if boxes is None or not boxes.suggest_tiles:
        return []
    message = (
        f"at a size of {boxes.size}, {boxes.shrunk_share:.0%} of the boxes shrink to under {SMALL_SIDE} pixels. "
        "Use --tile, or a larger --size"
    )
    return [Problem("notice", "boxes too small", str(dataset.root), message)]
