"""One image's detections, with what placed them."""

import io
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.evaluation.bucket_study import Placements
from tightbox.inference import Model
from tightbox.inference.overlap import intersection
from tightbox.whole_files import write_whole

logger = logging.getLogger(__name__)

USUAL_BOXES, MOST_BOXES = 4, 24  # close-ups in one picture
_MARK = "explained by tightbox"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Positions are in the image's pixels."""

    image: NDArray[np.uint8]
    detections: Detections  # as `predict` gives them
    buckets: Placements | None  # a row for each detection; None without SABL, or without detections
    keys: NDArray[np.float64] | None  # [3, K, 3] x, y, score of centres, top-left and bottom-right corners; or no BVR

    def __repr__(self) -> str:
        return f"<Explanation of {self.detections!r}>"

    def draw(self, boxes: Sequence[int] | None = None) -> NDArray[np.uint8]:
        """An RGB picture of the image and close-ups of some detections, counted from 0; by default the best four."""
        from tightbox.explaining.picture import draw_explanation

        count = len(self.detections)
        rows = list(range(min(count, USUAL_BOXES)) if boxes is None else dict.fromkeys(boxes))
        if strangers := [row for row in rows if not 0 <= row < count]:
            known = f"The boxes are numbered 0 to {count - 1}" if count else "Nothing was found"
            raise TightboxError(f"There is no box {strangers[0]}. {known}; a lower threshold gives more.")
        if len(rows) > MOST_BOXES:
            raise TightboxError(f"One picture shows up to {MOST_BOXES} boxes. Choose fewer than these {len(rows)}.")
        return draw_explanation(self, rows)

    def save(self, path: str | os.PathLike[str], boxes: Sequence[int] | None = None) -> None:
        """Write that picture as a PNG file."""
        path = Path(path).expanduser()
        check_picture_path(path)
        content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
        notes.add_text("Comment", _MARK)
        Image.fromarray(self.draw(boxes)).save(content, "PNG", pnginfo=notes, compress_level=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content.getvalue())


def check_picture_path(path: Path) -> None:
    """An earlier explanation may be replaced, but never a photo."""
    if path.suffix.lower() != ".png":
        raise TightboxError(f"{path} can't be the picture's file. Give a name that ends in .png.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if _MARK.encode() not in file.read(128):
                raise TightboxError(f"{path} exists and is not a picture by `tightbox explain`. Choose another name.")


def can_look_inside(model: Model) -> bool:
    """Whether torch runs the model. This is told without importing torch, which an export's user may lack."""
    return type(model.backend).__module__.startswith("tightbox.models.")


def explain_image(
    model: Model, image: NDArray[np.uint8], threshold: float | None, tile: bool | int | None
) -> Explanation:
    if not can_look_inside(model):
        raise TightboxError("An export gives only its boxes. Explain the trained model (.safetensors) instead.")
    from tightbox.explaining.probe import Probe

    probe = Probe(model)
    if probe.buckets is None and not probe.has_keys:
        raise TightboxError(
            f"This {model.spec.name} has neither SABL's buckets for each side nor BVR's keys, so there is nothing "
            "to show. Use a tight model, or one with -sabl or -bvr in its name."
        )
    height, width = image.shape[:2]
    found, sightings = probe.predict(image, threshold, tile=tile), probe.sightings
    buckets = None
    if not len(found):
        logger.warning("Nothing reaches the threshold. A lower one shows what the model nearly found.")
    elif probe.buckets:
        placed = Placements.join([seen.placements for seen in sightings if seen.placements])
        clipped = intersection(placed.boxes, np.array([0, 0, width, height]))
        # Suppression keeps no trace of where a box came from, but it does not move one either.
        buckets = placed.at(np.array([np.abs(clipped - box).sum(1).argmin() for box in found.boxes]))
    keys = [seen.keys for seen in sightings if seen.keys is not None]
    return Explanation(image, found, buckets, np.concatenate(keys, 1) if keys else None)
