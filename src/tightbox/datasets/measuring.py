"""Bring boxes from the frame that they were labelled in to the pixels of the upright image."""

import os

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets.dataset import Problem
from tightbox.datasets.draft import Draft, Entry, Rows
from tightbox.errors import TightboxError
from tightbox.images import Header, read_header

_SLACK = 2  # pixels by which a box may pass a border and still be said to fit


def measure(draft: Draft, entries: list[Entry], rows: Rows) -> NDArray[np.int64]:
    """Return each image's upright (height, width), and move `rows`, which are ordered by image, into that frame."""
    declared = np.array([[entry.height for entry in entries], [entry.width for entry in entries]], np.int64).T
    sizes, orientations = np.maximum(declared, 1), np.ones(len(entries), np.int64)
    for position, entry in enumerate(entries):
        if header := _read_header(draft, entry):
            sizes[position], orientations[position] = header[:2], header.orientation
    fractions = np.array([entry.fractions for entry in entries], bool)
    unrotated = _labelled_unrotated(declared, sizes, orientations)
    resized = declared.all(1) & (declared != sizes).any(1) & ~unrotated & ~fractions
    if fractions.any():
        frames = np.where(unrotated[:, None], declared, sizes)
        rows.boxes *= np.where(fractions[:, None], frames[:, [1, 0, 1, 0]], 1)[rows.owners]
    offsets = np.searchsorted(rows.owners, np.arange(len(entries) + 1))
    made_up = _made_up_sizes(rows, resized, declared, sizes) if resized.any() else set()
    for position in np.flatnonzero(unrotated | resized).tolist():
        entry, own = entries[position], slice(offsets[position], offsets[position + 1])
        height, width = sizes[position].tolist()
        if unrotated[position]:
            rows.boxes[own] = turn_boxes(rows.boxes[own], Header(height, width, orientations[position]))
            message = "was labelled without its EXIF rotation, so its boxes were turned with it"
            draft.notice("labelled unrotated", entry.path, message, entry.split)
        else:
            is_made_up = (entry.height, entry.width, height, width) in made_up
            scale = _reconcile_size(draft, entry, rows.boxes[own], height, width, is_made_up)
            rows.boxes[own] *= np.tile(scale, 2)
            rows.areas[own] *= scale.prod()
    return sizes


def _read_header(draft: Draft, entry: Entry) -> Header | None:
    if not entry.found:
        message = "the image is missing. Restore it, or remove its labels."
        draft.problems.append(Problem("error", "missing image", entry.path, message, entry.split))
        return None
    try:
        return read_header(entry.path)
    except TightboxError as error:
        draft.problems.append(damaged_image(entry.path, error, entry.split))
        return None


def damaged_image(path: str, error: TightboxError, split: str | None) -> Problem:
    kind = "damaged image" if os.path.exists(path) else "missing image"
    return Problem("error", kind, path, str(error).removeprefix(f"{path}: "), split)


def _labelled_unrotated(
    declared: NDArray[np.int64], sizes: NDArray[np.int64], orientations: NDArray[np.int64]
) -> NDArray[np.bool_]:
    tagged = (orientations > 1) & declared.all(1)
    stored = np.where(orientations[:, None] > 4, sizes[:, ::-1], sizes)
    fits_stored = tagged & (declared == stored).all(1)
    telling = tagged & (stored != sizes).any(1)
    # A half turn leaves the size as it was. Such photos follow the others, if those all tell the same story.
    if telling.any() and fits_stored[telling].all():
        return fits_stored
    return fits_stored & telling


def turn_boxes(boxes: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    turned = boxes[:, [1, 0, 3, 2]] if header.orientation > 4 else boxes.copy()
    if header.orientation in (2, 3, 6, 7):
        turned[:, [0, 2]] = header.width - turned[:, [2, 0]]
    if header.orientation in (3, 4, 7, 8):
        turned[:, [1, 3]] = header.height - turned[:, [3, 1]]
    return turned


def _made_up_sizes(
    rows: Rows, resized: NDArray[np.bool_], declared: NDArray[np.int64], sizes: NDArray[np.int64]
) -> set[tuple[int, ...]]:
    """The pairs of a declared and a real size under which many boxes fit only the real one.

    A script that writes one size into every file does that, and its other boxes must not be scaled either.
    """
    own = rows[resized[rows.owners]]
    reach, claimed, real = own.boxes[:, [3, 2]] - _SLACK, declared[own.owners], sizes[own.owners]
    telling = (reach > 1.1 * claimed).any(1) & (reach <= real).all(1)
    pairs, groups = np.unique(np.hstack([claimed, real]), axis=0, return_inverse=True)
    return set(map(tuple, pairs[np.bincount(groups, telling) >= np.bincount(groups) / 10].tolist()))


def _reconcile_size(
    draft: Draft, entry: Entry, boxes: NDArray[np.float64], height: int, width: int, is_made_up: bool
) -> NDArray[np.float64]:
    """The (x, y) scale for the boxes of an image whose size is not the declared one."""
    actual, declared = np.array([width, height]), np.array([entry.width, entry.height])
    reach = boxes.reshape(-1, 2).max(0, initial=0) - _SLACK
    fits_actual = (reach <= actual).all()
    scale = actual / declared
    same_shape = abs(scale[0] / scale[1] - 1) < 1.5 / min(*actual, *declared)
    sizes = f"is {width}x{height}, but {os.path.basename(entry.source)} says {entry.width}x{entry.height}"
    if same_shape and not is_made_up:
        draft.notice("resized image", entry.path, f"{sizes}; its boxes were scaled to match", entry.split)
        return scale
    if fits_actual:
        draft.notice("wrong declared size", entry.path, f"{sizes}; its boxes were taken as they are", entry.split)
    else:
        message = f"{sizes}, and its boxes lie outside it. Restore the image that was labelled."
        draft.problems.append(Problem("error", "wrong image size", entry.path, message, entry.split))
    return np.ones(2)
