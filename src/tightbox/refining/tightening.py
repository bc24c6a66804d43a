"""Running the model over the boxes of many images, and counting what changed."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets.editing import Boxes
from tightbox.datasets.measuring import turn_boxes
from tightbox.errors import TightboxError
from tightbox.images import Header, read_image
from tightbox.inference import Model
from tightbox.inference.files import Progress
from tightbox.inference.refining import SURE, refine_boxes
from tightbox.inference.threads import map_ahead

logger = logging.getLogger(__name__)

MOST_NAMED = 10  # of the images that cannot be read
_STILL = 1e-6  # pixels


class Frame(NamedTuple):
    """How a file's coordinates stand to the upright image's pixels."""

    decimals: int  # to which a moved side is rounded
    scale: tuple[float, float] = (1.0, 1.0)  # pixels in one unit of x and of y
    turn: Header | None = None  # of an image that was labelled without its EXIF rotation

    def rounded(self, boxes: Boxes, outward: bool) -> Boxes:
        """Outward, so that a file of whole numbers takes nothing off a margin."""
        if not outward:
            return boxes.round(self.decimals)
        steps = (boxes * 10**self.decimals).round(3)
        return np.hstack([np.floor(steps[:, :2]), np.ceil(steps[:, 2:])]) / 10**self.decimals

    def to_pixels(self, boxes: Boxes) -> Boxes:
        return turn_boxes(boxes, self.turn) if self.turn else boxes * (self.scale * 2)

    def to_file(self, boxes: Boxes) -> Boxes:
        if self.turn is None:
            return boxes / (self.scale * 2)
        height, width, orientation = self.turn
        stored = (width, height) if orientation > 4 else (height, width)
        return turn_boxes(boxes, Header(*stored, {6: 8, 8: 6}.get(orientation, orientation)))


class Group(NamedTuple):
    """The boxes that one file has for one image."""

    image: str
    source: str  # the file
    rows: list[int]  # their places in it
    boxes: Boxes  # as written there
    names: Sequence[str]
    frame: Frame
    scores: NDArray[np.float64] | None = None


class Outcome(NamedTuple):
    """What became of a group."""

    group: Group
    written: Boxes  # in the file's frame
    before: Boxes  # these two are in pixels
    after: Boxes
    confidence: NDArray[np.float32]


@dataclass(frozen=True)
class Refinement:
    """What `refine` wrote, and what it changed."""

    path: Path  # the new dataset or results file
    page: Path
    images: int
    boxes: int
    moved: int
    left_alone: int  # crowds, difficult objects, and shapes that are not upright boxes; not among `boxes`
    median_move: float  # of a side, in pixels
    unsure: float  # the share of sides that stayed for want of confidence
    failures: dict[Path, TightboxError]  # images that could not be read


def rows_by_owner(owners: Sequence[int]) -> dict[int, list[int]]:
    """The rows of each image, without those of image -1."""
    rows = defaultdict(list)
    for row, owner in enumerate(owners):
        rows[owner].append(row)
    return {owner: own for owner, own in rows.items() if owner >= 0}


def with_outcomes(boxes: Boxes, outcomes: Sequence[Outcome]) -> Boxes:
    """A file's boxes, with those of its outcomes in their places."""
    boxes = boxes.copy()
    for outcome in outcomes:
        boxes[outcome.group.rows] = outcome.written
    return boxes


def tighten(
    model: Model, groups: Sequence[Group], margin: float, progress: Progress | None
) -> tuple[list[Outcome], dict[Path, TightboxError]]:
    """The outcome of each group whose image can be read, and the errors of the other images."""
    outcomes, failures = [], {}
    for done, (group, image) in enumerate(zip(groups, map_ahead(_read, groups), strict=True), 1):
        if isinstance(image, TightboxError):
            failures[Path(group.image)] = image
        else:
            outcomes.append(_tighten_group(model, group, image, margin))
        if progress:
            progress(done, len(groups))
    if failures and not outcomes:
        first = next(iter(failures.values()))
        raise TightboxError(f"{first} No image could be read. If they lie elsewhere, name their folder with --images.")
    for error in islice(failures.values(), MOST_NAMED):
        logger.warning("%s", error)
    if len(failures) > MOST_NAMED:
        logger.warning("%d more images cannot be read; `tightbox check` lists them.", len(failures) - MOST_NAMED)
    return outcomes, failures


def _read(group: Group) -> NDArray[np.uint8] | TightboxError:
    try:
        return read_image(group.image)
    except TightboxError as error:
        return error


def _tighten_group(model: Model, group: Group, image: NDArray[np.uint8], margin: float) -> Outcome:
    frame, finite = group.frame, np.isfinite(group.boxes).all(1, keepdims=True)
    # Swapped corners are mended, as in reading. A box that is no numbers has no area, and so is not touched.
    given = np.sort(np.where(finite, group.boxes, 0).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    before = frame.to_pixels(given)
    after, confidence = refine_boxes(model.backend, model.spec, image, before, margin)
    new = frame.to_file(after)
    moved = np.abs(new - given) * (frame.scale * 2) > _STILL
    new = np.where(moved, frame.rounded(new, outward=margin > 0), given)
    new = np.where(np.tile(new[:, 2:] > new[:, :2], 2), new, given)  # rounding can close a hairline
    return Outcome(group, np.where(finite, new, group.boxes), before, frame.to_pixels(new), confidence)


def summarize(
    outcomes: Sequence[Outcome], left_alone: int, failures: dict[Path, TightboxError], path: Path, page: Path
) -> Refinement:
    if not outcomes:
        return Refinement(path, page, 0, 0, 0, left_alone, 0.0, 0.0, failures)
    moves = np.abs(np.concatenate([outcome.after - outcome.before for outcome in outcomes]))
    unsure = float(np.mean(np.concatenate([outcome.confidence for outcome in outcomes]) < SURE))
    images, moved = len({outcome.group.image for outcome in outcomes}), int((moves > _STILL).any(1).sum())
    return Refinement(path, page, images, len(moves), moved, left_alone, float(np.median(moves)), unsure, failures)
