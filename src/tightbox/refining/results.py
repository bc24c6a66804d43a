"""Another detector's COCO results as groups of boxes to tighten, and the way back into their file."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from tightbox.datasets import Dataset
from tightbox.datasets.editing import CocoFile, JsonRow, changed, corners_of, set_bbox
from tightbox.datasets.parsing import read_json
from tightbox.errors import TightboxError
from tightbox.evaluation.results import RESULTS_FILE, place_images
from tightbox.inference.coco_results import CocoResult, Id, read_expected
from tightbox.inference.given_boxes import look_like_fractions
from tightbox.refining.tightening import Frame, Group, Outcome, rows_by_owner, with_outcomes

logger = logging.getLogger(__name__)

NEARLY_ALL = 0.9  # of a split's images; a detector finds nothing in some


class EditedResults:
    """Every row is kept, in its place. Classes do not matter, so they need not be the dataset's."""

    left_alone = 0

    def __init__(self, path: Path, data: Dataset | Sequence[Path]) -> None:
        """`data` holds the splits that the results may be of, or is images without labels."""
        self._path, rows = path, read_expected(path, list[CocoResult], RESULTS_FILE)
        self._boxes, scores = corners_of([row.bbox for row in rows]), np.array([row.score for row in rows])
        faulty = ~(np.isfinite(self._boxes).all(1) & (self._boxes[:, 2:] >= self._boxes[:, :2]).all(1))
        if faulty.any() or look_like_fractions(self._boxes):
            row = rows[faulty.argmax()]
            raise TightboxError(
                f"{path}: a result for image {row.image_id} has the bbox {list(row.bbox)}, "
                "but a bbox is left, top, width and height in pixels."
            )
        known: dict[Id, str] = {}
        if isinstance(data, Dataset):
            known.update(zip(data.category_ids, data.names, strict=True))
            images, owners = _place_in_splits(path, rows, data)
        else:
            images = list(map(str, data))
            owners = place_images(path, rows, images, [image.stem for image in data]).tolist()
        names = [str(row.category_name or known.get(row.category_id, f"class {row.category_id}")) for row in rows]
        frame = Frame(CocoFile.decimals)
        self.groups = [
            Group(images[owner], str(path), own, self._boxes[own], [names[row] for row in own], frame, scores[own])
            for owner, own in rows_by_owner(owners).items()
        ]

    def write(self, outcomes: Sequence[Outcome], out: Path, with_images: bool) -> Path:
        rows, boxes = read_json(str(self._path), list[JsonRow]), with_outcomes(self._boxes, outcomes)
        for index in changed(self._boxes, boxes):
            set_bbox(rows[index], self._boxes[index], boxes[index])
        (path := out / self._path.name).write_bytes(msgspec.json.encode(rows))
        return path


def _place_in_splits(path: Path, rows: Sequence[CocoResult], dataset: Dataset) -> tuple[list[str], list[int]]:
    """The images of the first split that the results fit, and each row's place among them."""
    fits, errors = {}, []
    for name, split in dataset.splits.items():
        try:
            fits[name] = place_images(path, rows, split.paths, split.ids.tolist()).tolist()
        except TightboxError as error:
            errors.append(error)
    if not fits:
        raise TightboxError(f"{errors[0]} If they are of another split, name it with --split.")
    # Most formats number each split's images alike, and boxes that are fitted to the wrong images look no different.
    shares = {name: len(set(owners)) / len(dataset.splits[name]) for name, owners in fits.items()}
    first, fullest = next(iter(fits)), max(shares, key=shares.__getitem__)
    if shares[first] < NEARLY_ALL <= shares[fullest]:
        raise TightboxError(
            f"{path} could be of the whole {fullest} split or of a part of {first}, whose images have the same ids. "
            "Say which with --split."
        )
    logger.info("Taking the results to be of the %s split (%d images).", first, len(dataset.splits[first]))
    return dataset.splits[first].paths, fits[first]
