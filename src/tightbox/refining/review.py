"""The page on which a user checks what refining did: the largest moves first."""

import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.images import read_image
from tightbox.inference.refining import SURE
from tightbox.pages import Outline, picture, write_page
from tightbox.refining.tightening import MOST_NAMED, Outcome, Refinement

MOST_SHOWN = 96
PICTURE_SIDE = 360
LEAST_SCORE = 0.25  # a detector's unlikely boxes would otherwise fill the page
CONTEXT = 0.2  # of a box's longer side, around it
SIDES = ("left", "top", "right", "bottom")
_INWARD = np.array([1, 1, -1, -1])


def write_review(refinement: Refinement, outcomes: Sequence[Outcome], title: str, model: str, margin: float) -> None:
    scored = [outcome.group.scores for outcome in outcomes if outcome.group.scores is not None]
    floor = LEAST_SCORE if any(scores.max() >= LEAST_SCORE for scores in scored) else None
    largest = heapq.nlargest(MOST_SHOWN, _changes(outcomes, floor))
    # Made image by image, so that each is decoded once.
    read = lru_cache(maxsize=1)(read_image)
    cards = {
        (n, row): _card(outcomes[n], row, read(outcomes[n].group.image)) for n, row in sorted(c[1:] for c in largest)
    }
    write_page(
        refinement.page,
        Path(__file__).with_name("review.html"),
        refinement=refinement,
        title=title,
        model=model,
        margin=margin,
        floor=floor,
        cards=[cards[place, row] | {"iou": 1 - change} for change, place, row in largest],
        failures=[path.name for path in refinement.failures][:MOST_NAMED],
    )


def _changes(outcomes: Sequence[Outcome], floor: float | None) -> Iterator[tuple[float, int, int]]:
    """One less the IoU of before and after, with the outcome's place and the row, for each box that moved."""
    for place, (group, _, before, after, _) in enumerate(outcomes):
        shared = (np.minimum(before[:, 2:], after[:, 2:]) - np.maximum(before[:, :2], after[:, :2])).clip(0).prod(1)
        union = (before[:, 2:] - before[:, :2]).prod(1) + (after[:, 2:] - after[:, :2]).prod(1) - shared
        wanted = (before != after).any(1) & (floor is None or group.scores is None or group.scores >= floor)
        for row in np.flatnonzero(wanted).tolist():
            yield 1 - shared[row] / union[row], place, row


def _card(outcome: Outcome, row: int, image: NDArray[np.uint8]) -> dict[str, Any]:
    group, before, after = outcome.group, outcome.before[row], outcome.after[row]
    limits = np.array(image.shape[1::-1])
    start, end = np.minimum(before[:2], after[:2]).clip(0), np.minimum(np.maximum(before[2:], after[2:]), limits)
    # A square where the image has room for one, which keeps the cards alike.
    extent = np.minimum((end - start).max() * (1 + 2 * CONTEXT) + 8, limits)
    corner = ((start + end - extent) / 2).clip(0, limits - extent)
    outlines = Outline(before.tolist(), "red", dashed=True), Outline(after.tolist(), "green")
    return {
        "picture": picture(image, outlines, [*corner, *(corner + extent)], PICTURE_SIDE),
        "name": group.names[row],
        "file": Path(group.image).name,
        "score": None if group.scores is None else group.scores[row],
        "sides": list(zip(SIDES, (after - before) * _INWARD, outcome.confidence[row] >= SURE, strict=True)),
    }
