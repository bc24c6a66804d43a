"""Predicting on the frames of a video."""

import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.inference.model import Model
from tightbox.inference.threads import read_ahead
from tightbox.videos import Frame, Video

_FRAMES_AHEAD = 8


@dataclass(frozen=True, eq=False)
class FramePrediction:
    """What was found in one frame. `frame` counts from 0, `time` is in seconds, and `image` is upright RGB."""

    frame: int
    time: float
    image: NDArray[np.uint8] = field(repr=False)
    detections: Detections

    @property
    def height(self) -> int:
        return self.image.shape[0]

    @property
    def width(self) -> int:
        return self.image.shape[1]


def predict_video(
    model: Model,
    path: str | os.PathLike[str],
    threshold: float | None = None,
    *,
    stride: int = 1,
    tile: bool | int | None = None,
    tta: bool = False,
) -> Generator[FramePrediction, None, None]:
    """Find objects in every `stride`th frame of a video file, in order and in flat memory.

    A cut or damaged video gives the frames that can be read, and then raises. See `Model.predict` for the options.
    """
    check_stride(stride)
    video = Video(Path(path).expanduser())
    yield from stream_frames(model, video, threshold, stride=stride, tile=tile, tta=tta)
    if video.fault:
        raise video.fault


def check_stride(stride: int) -> None:
    if stride < 1 or stride % 1:
        raise TightboxError(f"The stride is {stride}. Give 1 for every frame, 2 for every second one, and so on.")


def stream_frames(
    model: Model, video: Video, threshold: float | None, *, stride: int, tile: bool | int | None, tta: bool
) -> Generator[FramePrediction, None, None]:
    """`predict_video`, leaving the video's `fault` to the caller."""
    waiting: deque[Frame] = deque()

    def images() -> Iterator[NDArray[np.uint8]]:
        for frame in frames:
            waiting.append(frame)
            yield frame.image

    with closing(read_ahead(video.frames(stride), _FRAMES_AHEAD)) as frames:
        for prediction in model.stream(images(), threshold, tile=tile, tta=tta):
            if prediction.error:
                raise prediction.error
            yield FramePrediction(*waiting.popleft(), prediction.detections)
