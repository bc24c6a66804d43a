"""Read a dataset in whatever format it has."""

import gc
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tightbox.datasets.assembling import assemble
from tightbox.datasets.dataset import IMAGE_FAULTS, Dataset, Problem
from tightbox.datasets.draft import Draft
from tightbox.datasets.formats import FORMATS
from tightbox.datasets.recognition import choose_format, explain_unrecognised, find_label_files
from tightbox.datasets.tree import Tree
from tightbox.errors import TightboxError
from tightbox.images import FilePath

logger = logging.getLogger(__name__)


def read_dataset(
    path: FilePath,
    *,
    format: str | None = None,
    images: FilePath | None = None,
    voc_origin: int = 0,
    splits: Collection[str] | None = None,
    strict: bool = True,
) -> Dataset:
    """Read a dataset's folder, or its main file. What was mended, left out or is missing is in `problems`.

    Args:
        format: Which format to read, where a folder holds several.
        images: The folder of the images, where they lie away from the labels.
        voc_origin: 1 for Pascal VOC files that count pixels from 1, as the challenge's own do.
        splits: Keep only these, and open no image of the others. A dataset with none of them is given whole.
        strict: False lists labels that cannot be read among the problems, and gives the rest, instead of raising.
    """
    return read_into(Draft(open_tree(path, images), voc_origin), path, format, splits, strict)


def read_into(
    draft: Draft, path: FilePath, format: str | None, splits: Collection[str] | None = None, strict: bool = True
) -> Dataset:
    """`read_dataset`, which leaves in `draft` the label file that each image came from."""
    if draft.voc_origin not in (0, 1):
        raise TightboxError(f"The VOC origin is 0 or 1, not {draft.voc_origin}.")
    files, others = find_label_files(draft.tree)
    chosen = choose_format(draft.tree, files, others, format)
    if len(files) > 1 and format is None:
        message = f"holds labels in several formats ({', '.join(files)}); the {chosen} labels were read"
        logger.info("%s %s.", path, message)
        draft.notice("several formats", draft.tree.root, message)
    _note_passed_over(draft, files[chosen], others)
    with _collector_paused():
        with draft.collecting_errors():
            FORMATS[chosen](draft, files[chosen])
        dataset = assemble(draft, chosen, splits)
    unreadable = [problem for problem in dataset.problems if problem.kind == "unreadable labels"]
    if unreadable and (strict or not dataset.splits):
        raise TightboxError(list_problems(unreadable))
    if not dataset.splits:
        raise TightboxError(f"{path}: its {chosen} labels name no images.")
    return dataset


def require_sound_labels(dataset: Dataset, splits: Collection[str]) -> None:
    """Raise on these splits' errors, except for missing and damaged images, which not every job needs."""
    errors = [p for p in dataset.problems if p.severity == "error" and p.split in (None, *splits)]
    if errors := [problem for problem in errors if problem.kind not in IMAGE_FAULTS]:
        raise TightboxError(list_problems(errors))


def list_problems(problems: Sequence[Problem], limit: int = 10) -> str:
    lines = [str(problem) for problem in problems[:limit]]
    if len(problems) > limit:
        lines.append(f"... and {len(problems) - limit:,} more, which `tightbox check --all` lists.")
    return "\n".join(lines)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles, and the collector would scan them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def open_tree(path: FilePath, images: FilePath | None) -> Tree:
    data, folder = Path(os.path.expanduser(path)), None if images is None else Path(os.path.expanduser(images))
    if not (os.path.isdir(data) or os.path.isfile(data)):
        raise TightboxError(f"{path}: no such folder or file.")
    if data.name.lower().endswith((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")) and data.is_file():
        raise TightboxError(f"{path} is an archive. Unpack it, and give the folder.")
    if folder and not os.path.isdir(folder):
        raise TightboxError(f"{images}: no such folder of images.")
    return Tree(data, folder)


def _note_passed_over(draft: Draft, files: list[str], others: list[str]) -> None:
    """A split must not vanish unnoticed because its file is broken."""
    suffixes = {os.path.splitext(path)[1].lower() for path in files}
    folders, names = {os.path.dirname(path) for path in files}, {os.path.basename(path) for path in files}
    for path in others:
        is_alike = os.path.dirname(path) in folders or os.path.basename(path) in names
        if is_alike and os.path.splitext(path)[1].lower() in suffixes:
            with draft.collecting_errors():
                explain_unrecognised(path)
                draft.notice("file passed over", path, "lies among the label files, but holds no labels")
