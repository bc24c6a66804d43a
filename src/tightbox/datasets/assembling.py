"""Turn a reader's draft into a dataset: settle the splits and classes, then measure and mend."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import layout
from tightbox.datasets.dataset import SPLIT_NAMES, Dataset, Objects, Problem, Split
from tightbox.datasets.draft import Draft, Entry, Rows
from tightbox.datasets.measuring import measure
from tightbox.datasets.mending import mend


def assemble(draft: Draft, format: str, wanted: Collection[str] | None) -> Dataset:
    rows = draft.take_rows()
    members = _settle_splits(draft, rows)
    _note_unlabelled_images(draft)
    names, category_ids, labels = _settle_classes(draft, rows)
    chosen = [name for name in members if name in (wanted or ())] or list(members)
    splits = {name: _build_split(draft, members[name], rows, labels) for name in chosen}
    lone = next(iter(members)) if len(members) == 1 else None
    problems = [
        msgspec.structs.replace(problem, split=lone) if lone and problem.split is None else problem
        for problem in draft.problems
    ]
    return Dataset(names, category_ids, format, Path(draft.tree.root), splits, problems)


def _settle_splits(draft: Draft, rows: Rows) -> dict[str, list[int]]:
    """Give each entry its split, and return the positions of each split's entries, with no image in one twice."""
    entries, tree = draft.entries, draft.tree
    if not any(entry.split for entry in entries) and all(tree.split_of_folder(entry.path) for entry in entries):
        for entry in entries:
            entry.split = tree.split_of_folder(entry.path)
    named = {entry.split for entry in entries} - {None}
    placed = {entry.path for entry in entries if entry.split}
    default = "train" if named else layout.split_called(os.path.basename(tree.root)) or "train"
    is_divided = "train" in named and len(named) > 1
    members: dict[str, list[int]] = {name: [] for name in SPLIT_NAMES}
    firsts: dict[str, dict[str, int]] = {name: {} for name in SPLIT_NAMES}
    for position, entry in enumerate(entries):
        if entry.split is None:
            if entry.path in placed:  # a file of all labels, lying beside the files that it was divided into
                continue
            if is_divided:
                draft.notice("image in no split", entry.path, "is labelled but in none of the splits, so was left out")
                continue
            entry.split = default
        first = firsts[entry.split].setdefault(entry.path, position)
        # COCO's tools take each id for an image, even where two have one file name.
        if first == position or (draft.scored_as_written and entries[first].source == entry.source):
            members[entry.split].append(position)
        else:
            draft.problems.append(_labelled_twice(draft, rows, first, position))
    return {name: positions for name, positions in members.items() if positions}


def _labelled_twice(draft: Draft, rows: Rows, first: int, second: int) -> Problem:
    """A copy of the labels does no harm. Of two versions, only the user knows the right one."""

    def objects(position: int) -> list[tuple[str, list[float]]]:
        own = slice(*np.searchsorted(rows.owners, [position, position + 1]))
        names = (draft.classes[label][0] for label in rows.labels[own])
        return sorted(zip(names, rows.boxes[own].round(2).tolist(), strict=True))

    entry = draft.entries[second]
    files = f"is labelled in {draft.entries[first].source} and again in {entry.source}"
    if objects(first) == objects(second):
        return Problem("notice", "labelled twice", entry.path, f"{files}; the first was used", entry.split)
    message = f"{files}, differently. Keep one set of labels, or give its file as the dataset."
    return Problem("error", "conflicting labels", entry.path, message, entry.split)


def _note_unlabelled_images(draft: Draft) -> None:
    if draft.tree.main_file:  # the other images may belong to other label files
        return
    known = {entry.path for entry in draft.entries if entry.found}
    for folder in sorted({path.rpartition(os.sep)[0] for path in known}):
        for names in draft.tree.images_in(folder).values():
            for path in (folder + os.sep + name for name in names):
                if path not in known:
                    draft.notice("unlabelled image", path, "is in no label file or list, so was left out")


def _settle_classes(draft: Draft, rows: Rows) -> tuple[list[str], list[int], NDArray[np.int64]]:
    """Names and ids in the order of the ids, and the final label of each of the draft's classes."""
    counts = np.bincount(rows.labels, minlength=len(draft.classes))
    kept = [label for label in range(len(counts)) if counts[label] or label not in draft.placeholders]
    kept_names = [draft.classes[label][0] for label in kept]
    ranks = {name: rank for rank, name in enumerate(sorted(kept_names), 1)}
    by_name = dict(zip(kept, _as_numbers(kept_names) or map(ranks.__getitem__, kept_names), strict=True))
    ids = {label: by_name[label] if (own := draft.classes[label][1]) is None else own for label in kept}
    taken: set[int] = set()
    spare = max(ids.values(), default=0)
    for label in kept:
        if ids[label] in taken:
            spare += 1
            message = f"the id {ids[label]} names two classes in different files; {draft.classes[label][0]} got {spare}"
            draft.notice("class ids differ", draft.tree.root, message)
            ids[label] = spare
        taken.add(ids[label])
    kept.sort(key=ids.__getitem__)
    labels = np.zeros(len(counts), np.int64)
    labels[kept] = np.arange(len(kept))
    names = [draft.classes[label][0] for label in kept]
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    for alike in (group for group in spellings.values() if len(group) > 1):
        draft.notice("similar class names", draft.tree.root, f"{' and '.join(alike)} are separate classes")
    return names, [ids[label] for label in kept], labels


def _build_split(draft: Draft, positions: list[int], rows: Rows, labels: NDArray[np.int64]) -> Split:
    entries = [draft.entries[position] for position in positions]
    if len(entries) < len(draft.entries):
        owners = np.full(len(draft.entries), -1)
        owners[positions] = np.arange(len(positions))
        rows = rows[owners[rows.owners] >= 0]
        rows.owners = owners[rows.owners]
    with np.errstate(all="ignore"):  # infinite and NaN boxes are left out, and counted, by `mend`
        sizes = measure(draft, entries, rows)
        mended, as_written = mend(draft, entries, rows, sizes)
    paths, ids = np.array([os.fsencode(entry.path) for entry in entries]), _image_ids(draft, entries)

    def split_of(rows: Rows) -> Split:
        offsets = np.searchsorted(rows.owners, np.arange(len(entries) + 1))
        return Split(paths, ids, sizes, offsets, _objects(rows, labels))

    return replace(split_of(mended), unmended=None if as_written is None else split_of(as_written))


def _objects(rows: Rows, labels: NDArray[np.int64]) -> Objects:
    boxes, ids = rows.boxes, np.sort(rows.ids)
    areas = np.where(np.isfinite(rows.areas), rows.areas, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))
    has_own_ids = (ids[:1] >= 0).all() and (ids[1:] != ids[:-1]).all()
    return Objects(boxes, labels[rows.labels], rows.crowd, areas, rows.ids if has_own_ids else np.arange(len(ids)) + 1)


def _image_ids(draft: Draft, entries: list[Entry]) -> NDArray[Any]:
    ids: list[Any] = [entry.id for entry in entries]
    if None not in ids:
        if len(set(ids)) == len(ids):
            is_numeric = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
            return np.array(ids, np.int64 if is_numeric else object)
        message = f"the image id {Counter(ids).most_common(1)[0][0]} is used twice, so the images were numbered anew"
        draft.notice("image ids renumbered", entries[-1].source, message, entries[-1].split)
    return np.array(_as_numbers(layout.stem_of(entry.path) for entry in entries) or range(1, len(ids) + 1), np.int64)


def _as_numbers(names: Iterable[str]) -> list[int] | None:
    """Names that are all different numbers serve as ids. Others would be mistaken for them in a results file."""
    numbers = []
    for name in names:
        if not name.isdecimal() or len(name) > 15:
            return None
        numbers.append(int(name))
    return numbers if len(set(numbers)) == len(numbers) else None
