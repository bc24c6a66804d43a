"""A contact sheet of a dataset, on which misread labels show at a glance."""

import logging
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tightbox.datasets.dataset import Dataset, Problem, Sample, Split
from tightbox.drawing import contact_sheet, draw_boxes
from tightbox.errors import TightboxError
from tightbox.images import read_image

logger = logging.getLogger(__name__)

_CELLS = 16
_CELL_SIDE = 480


def save_sheet(dataset: Dataset, splits: list[Split], problems: list[Problem], path: Path) -> None:
    """Show the images that have a notice first, then images from all over each split."""
    faulty = {problem.file for problem in problems if problem.severity == "error"}
    noted = {problem.file for problem in problems if problem.kind in ("labelled unrotated", "resized image")}
    samples = []
    for split in splits:
        usable = {position: file for position, file in enumerate(split.paths) if file not in faulty}
        count, positions = _CELLS // len(splits), list(usable)
        first = [position for position, file in usable.items() if file in noted][: count // 2]
        spread = positions[:: max(len(positions) // count, 1)]
        samples += [split[position] for position in list(dict.fromkeys(first + spread))[:count]]
    if not samples:
        logger.warning("No image can be read, so no contact sheet was saved.")
        return
    sheet = contact_sheet([_draw(sample, dataset.names) for sample in samples], 4)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sheet).save(path, quality=90)
    except (OSError, ValueError) as error:
        raise TightboxError(f"{path}: cannot save the contact sheet ({error}). Name a .jpg or .png file.") from error
    logger.info("Saved the contact sheet as %s.", path)


def _draw(sample: Sample, names: list[str]) -> NDArray[np.uint8]:
    scale = _CELL_SIDE / max(sample.width, sample.height)
    width, height = max(round(sample.width * scale), 1), max(round(sample.height * scale), 1)
    image = np.asarray(cv2.resize(read_image(sample.path), (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    objects = sample.objects
    captions = [
        names[label] + " (crowd)" * bool(crowd) for label, crowd in zip(objects.labels, objects.crowd, strict=True)
    ]
    return draw_boxes(image, objects.boxes * scale, objects.labels, captions)
