"""Predicting on files and folders, to output files and drawings."""

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from math import ceil
from pathlib import Path

from tightbox.errors import TightboxError
from tightbox.inference import outputs
from tightbox.inference.coco_results import CocoIds
from tightbox.inference.drawings import Drawings
from tightbox.inference.frames import FramePrediction, stream_frames
from tightbox.inference.model import Model, Prediction
from tightbox.inference.plan import above_threshold
from tightbox.inference.sources import is_video
from tightbox.videos import Video

logger = logging.getLogger(__name__)

Progress = Callable[[int, int], None]  # told the number of images and frames done, and their total

FORMATS = ("json", "csv", "coco", "yolo", "yolo-scores")
_FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".txt": "yolo", "": "yolo"}


@dataclass
class Report:
    """How much was read and how many boxes found, and why each file in `failures` could not be read to its end."""

    images: int = 0
    boxes: int = 0
    failures: dict[Path, TightboxError] = field(default_factory=dict)
    videos: int = 0
    frames: int = 0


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


def check_format_fits(format: str, sources: Sequence[Path]) -> None:
    if format == "coco" and (video := next(filter(is_video, sources), None)):
        raise TightboxError(f"COCO results have no place for the frames of {video}. Write JSON, CSV or YOLO text.")


def predict_files(
    model: Model,
    sources: Sequence[Path],
    *,
    format: str,
    out: Path | None = None,
    ids: Path | None = None,
    draw: Path | None = None,
    threshold: float | None = None,
    tile: bool | int | None = None,
    tta: bool = False,
    stride: int = 1,
    progress: Progress | None = None,
) -> Report:
    """Stream images and videos through the model; `tightbox.predict` describes the options."""
    shown = partial(above_threshold, spec=model.spec, threshold=threshold)
    writer: AbstractContextManager[outputs.Write]
    if format == "coco":
        coco = CocoIds.from_dataset(sources, model.spec, ids) if ids else CocoIds.from_names(sources, model.spec)
        sources, writer = list(coco.images), outputs.coco_writer(out, coco)
        threshold = threshold or 0.0  # AP needs the unlikely boxes too
    else:
        writer = _writer(format, out, sources, model)
    model.stream((), threshold, tile=tile, tta=tta)  # refuses wrong options before anything is written
    with writer as write:
        drawings = None if draw is None else Drawings.in_folder(draw, sources, shown)
        tally = _Tally(write, sources, stride, progress)
        for are_videos, group in groupby(sources, is_video):
            if are_videos:
                for video in map(Video, group):
                    with closing(stream_frames(model, video, threshold, stride=stride, tile=tile, tta=tta)) as frames:
                        tally.add_video(video, drawings.of_video(video, frames, stride) if drawings else frames)
            else:
                images = list(group)
                predictions = model.stream(images, threshold, tile=tile, tta=tta)
                tally.add_images(images, drawings.of_images(predictions) if drawings else predictions)
    return tally.report


class _Tally:
    """Writes predictions as they come, and keeps the report and the progress."""

    def __init__(self, write: outputs.Write, sources: Sequence[Path], stride: int, progress: Progress | None) -> None:
        self.write, self.progress = write, progress
        self.report, self.files, self.done = Report(), len(sources), 0
        videos = filter(is_video, sources) if progress else ()
        self.lengths = {path: ceil(Video(path).stated_length() / stride) for path in videos}
        self.total = len(sources) - len(self.lengths) + sum(self.lengths.values())

    def add_images(self, images: Sequence[Path], predictions: Iterable[Prediction]) -> None:
        for image, prediction in zip(images, predictions, strict=True):
            if prediction.error:
                self._fail(image, prediction.error)
            else:
                self.write(image, prediction)
                self.report.images += 1
                self.report.boxes += len(prediction.detections)
            self._advance(1)

    def add_video(self, video: Video, frames: Generator[FramePrediction, None, None]) -> None:
        count, expected = 0, self.lengths.get(video.path, 0)
        with closing(frames):
            for count, frame in enumerate(frames, start=1):
                self.write(video.path, frame)
                self.report.frames += 1
                self.report.boxes += len(frame.detections)
                self.total += count > expected
                self._advance(1)
        if count < expected:
            self.total -= expected - count
            self._advance(0)
        self.report.videos += count > 0
        if video.fault:
            self._fail(video.path, video.fault)

    def _advance(self, steps: int) -> None:
        self.done += steps
        if self.progress:
            self.progress(self.done, self.total)

    def _fail(self, source: Path, error: TightboxError) -> None:
        self.report.failures[source] = error
        if len(self.report.failures) == self.files and not self.report.frames:
            raise error  # there is nothing to write, and earlier output must not give way to an empty file
        logger.warning("%s", error)


def _writer(
    format: str, out: Path | None, sources: Sequence[Path], model: Model
) -> AbstractContextManager[outputs.Write]:
    if format == "json":
        return outputs.json_writer(out, model.spec.category_ids)
    if format == "csv":
        return outputs.csv_writer(out, has_videos=any(map(is_video, sources)))
    assert out is not None
    return outputs.yolo_writer(out, sources, model.names, with_scores=format == "yolo-scores")
