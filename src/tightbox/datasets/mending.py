"""Make boxes fit to train on, and record each change."""

import os

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets.draft import MAX_FRACTION, Draft, Entry, Rows
from tightbox.datasets.parsing import LabelError

_ROUNDING = 0.01  # pixels; fractions written with six digits pass a border by less than this
_MAX_COORDINATE = 1e9


def mend(draft: Draft, entries: list[Entry], rows: Rows, sizes: NDArray[np.int64]) -> tuple[Rows, Rows | None]:
    """Return the mended rows and, if they differ and the format is scored as written, the rows to score against."""

    def report(kind: str, mask: NDArray[np.bool_], boxes: NDArray[np.float64], outcome: str) -> None:
        for owner, label, box in zip(rows.owners[mask], rows.labels[mask], boxes[mask].tolist(), strict=True):
            entry, corners = entries[owner], ", ".join(f"{side:.6g}" for side in box)
            message = f"the {draft.classes[label][0]} box ({corners}) on {os.path.basename(entry.path)} {outcome}"
            draft.notice(kind, entry.source, message, entry.split)

    finite = _all(np.abs(rows.boxes) < _MAX_COORDINATE)
    if not finite.all():
        report("invalid box", ~finite, rows.boxes, "is not made of ordinary numbers, and was left out")
        rows = rows[finite]
    boxes = rows.boxes
    limits = sizes[:, [1, 0, 1, 0]].astype(np.float32)[rows.owners]
    with draft.collecting_errors():
        _refuse_fractions(entries, rows, limits)

    inverted = (boxes[:, 0] > boxes[:, 2]) | (boxes[:, 1] > boxes[:, 3])
    report("inverted box", inverted, boxes, "had its corners swapped, and was mended")
    boxes[inverted] = np.sort(boxes[inverted].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    rows.areas = np.where(rows.areas >= 0, rows.areas, np.nan)

    # An image of unknown size has no border to clip to, unless its boxes are fractions.
    unbounded = np.array([not entry.fractions for entry in entries], bool) & (sizes == 1).all(1)
    limits[unbounded[rows.owners]] = np.inf
    clipped = boxes.clip(0, limits)
    kept = _has_area(clipped)
    empty = ~_has_area(boxes)
    report("empty box", empty, boxes, "has no area, and was left out")
    report("box outside the image", ~kept & ~empty, boxes, "lies outside the image, and was left out")
    moved = ~_all(clipped == boxes)
    overshoots = moved & kept
    overshoots[overshoots] = np.abs(clipped[overshoots] - boxes[overshoots]).max(1) > _ROUNDING
    report("clipped box", overshoots, boxes, "passed the image's border, and was clipped")
    repeated = _repeats(rows, clipped) & kept
    report("duplicate box", repeated, boxes, "is there twice, and was kept once")
    kept &= ~repeated

    mended = Rows(rows.owners, rows.labels, clipped, rows.crowd, rows.areas, rows.ids)
    as_written = rows if draft.scored_as_written and (moved.any() or not kept.all()) else None
    return (mended if kept.all() else mended[kept]), as_written


def _all(sides: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """`all(axis=1)` of [N, 4], which NumPy does ten times slower."""
    return np.ascontiguousarray(sides).view(np.uint32)[:, 0] == 0x01010101


def _has_area(boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    rounded = boxes.astype(np.float32)  # as training sees them
    return (rounded[:, 2] > rounded[:, 0]) & (rounded[:, 3] > rounded[:, 1])


def _refuse_fractions(entries: list[Entry], rows: Rows, limits: NDArray[np.float32]) -> None:
    if len(rows.boxes) and rows.boxes.max() <= MAX_FRACTION and limits.min() > 16 and (rows.boxes % 1).any():
        entry = entries[rows.owners[0]]
        if not entry.fractions:
            raise LabelError(entry.source, "its boxes look like fractions of the image, but this format needs pixels.")


def _repeats(rows: Rows, boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark each row that equals an earlier one. Only rows that share a cheap checksum are compared in full."""
    checksum = rows.owners * 7919.25 + boxes[:, 0] * 1.618 + boxes[:, 1] * 2.718281 + boxes[:, 2] * 0.3141 + boxes[:, 3]
    ordered = np.sort(checksum)
    shared = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    repeated = np.zeros(len(boxes), bool)
    if len(shared):
        suspects = np.flatnonzero(shared[np.searchsorted(shared, checksum).clip(max=len(shared) - 1)] == checksum)
        table = np.column_stack([rows.owners[suspects], rows.labels[suspects], rows.crowd[suspects], boxes[suspects]])
        repeated[suspects] = True
        repeated[suspects[np.unique(table, axis=0, return_index=True)[1]]] = False
    return repeated
