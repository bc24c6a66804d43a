"""Saving pictures and videos with their boxes. Each bears a mark, and only a file with the mark is replaced."""

import io
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from PIL import Image

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.inference.frames import FramePrediction
from tightbox.inference.model import Prediction
from tightbox.inference.outputs import save
from tightbox.inference.sources import absolute, is_video, output_paths
from tightbox.inference.threads import map_ahead
from tightbox.videos import Video, signature, video_writer

Shown = Callable[[Detections], Detections]  # picks the boxes to draw

_MARK = b"drawn by tightbox"
_MARKED_BYTES = 128  # at the start of a picture, or the end of a video
_FRAMES_BEHIND = 8


def is_drawing(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MARKED_BYTES) if is_video(path) else 0)
        return _MARK in file.read(_MARKED_BYTES)


def without_drawings(sources: Sequence[Path], folder: Path) -> list[Path]:
    """Leave out what an earlier run drew in `folder`, which may lie among the sources."""
    folder = absolute(folder)
    kept = [source for source in sources if not (absolute(source).is_relative_to(folder) and is_drawing(source))]
    if not kept:
        raise TightboxError(f"The sources are earlier drawings in {folder}. Name the originals.")
    return kept


@dataclass(frozen=True)
class Drawings:
    """Passes predictions on, and draws each in a thread on the way."""

    targets: dict[Path, Path]
    shown: Shown

    @classmethod
    def in_folder(cls, folder: Path, sources: Sequence[Path], shown: Shown) -> "Drawings":
        targets = output_paths(sources, folder, ".jpg", ".mp4")
        for target in targets.values():
            if target.exists() and not is_drawing(target):
                raise TightboxError(f"Drawing would overwrite {target}. Choose another folder to draw in.")
        folder.mkdir(parents=True, exist_ok=True)
        return cls(targets, shown)

    def of_images(self, predictions: Iterator[Prediction]) -> Iterator[Prediction]:
        return map_ahead(self._save_picture, predictions)

    def _save_picture(self, prediction: Prediction) -> Prediction:
        if prediction.error is None and isinstance(prediction.source, Path):
            shown = self.shown(prediction.detections)
            picture, content = Image.fromarray(shown.draw(prediction.source)), io.BytesIO()
            picture.save(content, "JPEG", quality=90, subsampling=0, comment=_MARK)  # full colour keeps thin lines
            save(self.targets[prediction.source], content.getvalue())
        return prediction

    def of_video(
        self, video: Video, frames: Iterator[FramePrediction], stride: int
    ) -> Generator[FramePrediction, None, None]:
        """The drawn video holds the frames that were looked at, and lasts as long as its source."""

        def draw(frame: FramePrediction) -> FramePrediction:
            write(self.shown(frame.detections).draw(frame.image))
            return frame

        if (first := next(frames, None)) is None:
            return
        with (
            video_writer(self.targets[video.path], video.rate() / stride, signature(_MARK)) as write,
            closing(map_ahead(draw, chain([first], frames), _FRAMES_BEHIND, threads=1)) as drawn,
        ):
            yield from drawn
