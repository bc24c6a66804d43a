"""Predicting on files and folders, to output files and drawn pictures."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PIL import Image

from tightbox.errors import TightboxError
from tightbox.inference import outputs
from tightbox.inference.coco_results import CocoIds
from tightbox.inference.model import Model, Prediction
from tightbox.inference.sources import absolute
from tightbox.inference.threads import map_ahead

logger = logging.getLogger(__name__)

Progress = Callable[[int, int], None]  # told the number of images done, and their total

FORMATS = ("json", "csv", "coco", "yolo", "yolo-scores")
_FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".txt": "yolo", "": "yolo"}


@dataclass
class Report:
    """How many images were read and boxes found, and why each of the other files could not be read."""

    images: int = 0
    boxes: int = 0
    failures: dict[Path, TightboxError] = field(default_factory=dict)


def choose_format(out: Path | None, format: str | None, has_ids: bool) -> str:
    """The format asked for, or else the one that the ids or the output's name imply."""
    if format is None and has_ids:
        format = "coco"
    elif format is None:
        format = "json" if out is None else _FORMAT_OF_SUFFIX.get("" if out.is_dir() else out.suffix.lower())
    if format is None:
        raise TightboxError(f"The name {out} implies no format. End it in .json or .csv, or give a format.")
    if format not in FORMATS:
        raise TightboxError(f"There is no format called {format!r}. Choose from {', '.join(FORMATS)}.")
    if has_ids and (format != "coco" or (out and out.suffix.lower() == ".csv")):
        raise TightboxError("A dataset's ids are written only in COCO results. Leave them out, or write a .json file.")
    if format.startswith("yolo") and out is None:
        raise TightboxError("YOLO text takes one file an image. Give a folder for them with --out.")
    return format


def without_drawings(images: Sequence[Path], folder: Path) -> list[Path]:
    """Leave out what an earlier run drew in `folder`, which may lie among the sources."""
    folder = absolute(folder)
    kept = [image for image in images if not (absolute(image).is_relative_to(folder) and outputs.is_drawing(image))]
    if not kept:
        raise TightboxError(f"The images are earlier drawings in {folder}. Name the originals.")
    return kept


def predict_files(
    model: Model,
    images: Sequence[Path],
    *,
    format: str,
    out: Path | None = None,
    ids: Path | None = None,
    draw: Path | None = None,
    threshold: float | None = None,
    tile: bool | int | None = None,
    tta: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Stream `images` through the model; `tightbox.predict` describes the options."""
    drawn_from = model.spec.threshold if threshold is None else threshold
    writer: AbstractContextManager[outputs.Write]
    if format == "coco":
        coco = CocoIds.from_dataset(images, model.spec, ids) if ids else CocoIds.from_names(images, model.spec)
        images, writer = list(coco.images), outputs.coco_writer(out, coco)
        threshold = threshold or 0.0  # AP needs the unlikely boxes too
    else:
        writer = _writer(format, out, images, model)
    predictions: Iterable[Prediction] = model.stream(images, threshold, tile=tile, tta=tta)
    report = Report()
    with writer as write:
        if draw is not None:
            predictions = map_ahead(partial(_draw, outputs.drawing_paths(images, draw), drawn_from), predictions)
        for done, (image, prediction) in enumerate(zip(images, predictions, strict=True), start=1):
            if prediction.error:
                report.failures[image] = prediction.error
                _tell_of_failure(prediction.error, len(report.failures), len(images))
            else:
                write(image, prediction)
                report.images += 1
                report.boxes += len(prediction.detections)
            if progress:
                progress(done, len(images))
    return report


def _tell_of_failure(error: TightboxError, failures: int, total: int) -> None:
    if failures == total:
        raise error  # there is nothing to write, and earlier output must not give way to an empty file
    logger.warning("%s", error)


def _writer(
    format: str, out: Path | None, images: Sequence[Path], model: Model
) -> AbstractContextManager[outputs.Write]:
    if format == "json":
        return outputs.json_writer(out, model.spec.category_ids)
    if format == "csv":
        return outputs.csv_writer(out)
    assert out is not None
    return outputs.yolo_writer(out, images, model.names, with_scores=format == "yolo-scores")


def _draw(targets: dict[Path, Path], threshold: float, prediction: Prediction) -> Prediction:
    if prediction.error is None and isinstance(prediction.source, Path):
        shown = prediction.detections[prediction.detections.scores >= threshold]
        outputs.save_drawing(targets[prediction.source], Image.fromarray(shown.draw(prediction.source)))
    return prediction
