"""Another detector's COCO results as groups of boxes to tighten, and the way back into their file."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from tightbox.datasets import Dataset
from tightbox.datasets.editing import CocoFile, JsonRow, changed, corners_of, set_bbox
from tightbox.datasets.parsing import read_json
from tightbox.errors import TightboxError
from tightbox.evaluation.results import RESULTS_FILE, place_images
from tightbox.images import image_size
from tightbox.inference.coco_results import CocoResult, Id, read_expected
from tightbox.inference.given_boxes import look_like_fractions
from tightbox.refining.tightening import Frame, Group, Outcome, rows_by_owner, with_outcomes


class EditedResults:
    """Every row is kept, in its place. Classes do not matter, so they need not be the dataset's."""

    left_alone = 0

    def __init__(self, path: Path, images: Sequence[str], ids: Sequence[Id], dataset: Dataset | None) -> None:
        self._path, rows = path, read_expected(path, list[CocoResult], RESULTS_FILE)
        self._boxes, scores = corners_of([row.bbox for row in rows]), np.array([row.score for row in rows])
        owners = place_images(path, rows, images, ids).tolist()
        faulty = ~(np.isfinite(self._boxes).all(1) & (self._boxes[:, 2:] >= self._boxes[:, :2]).all(1))
        if faulty.any() or (rows and look_like_fractions(self._boxes, min(image_size(images[owners[0]])))):
            row = rows[faulty.argmax()]
            raise TightboxError(
                f"{path}: a result for image {row.image_id} has the bbox {list(row.bbox)}, "
                "but a bbox is left, top, width and height in pixels."
            )
        known: dict[Id, str] = dict(zip(dataset.category_ids, dataset.names, strict=True)) if dataset else {}
        names = [str(row.category_name or known.get(row.category_id, f"class {row.category_id}")) for row in rows]
        frame = Frame(CocoFile.decimals)
        self.groups = [
            Group(images[owner], str(path), own, self._boxes[own], [names[row] for row in own], frame, scores[own])
            for owner, own in rows_by_owner(owners).items()
        ]

    def write(self, outcomes: Sequence[Outcome], out: Path, with_images: bool) -> Path:
        rows, boxes = read_json(str(self._path), list[JsonRow]), with_outcomes(self._boxes, outcomes)
        for index in changed(self._boxes, boxes):
            set_bbox(rows[index], boxes[index])
        (path := out / self._path.name).write_bytes(msgspec.json.encode(rows))
        return path
