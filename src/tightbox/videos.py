"""Reading the frames of a video file and writing them, with the FFmpeg inside OpenCV."""

import math
import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.errors import TightboxError
from tightbox.whole_files import written_whole

_SUFFIXES = "3g2 3gp asf avi flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _SUFFIXES.split())

_USUAL_RATE = 25.0  # what FFmpeg assumes too
_RATE_TOLERANCE = 0.05
_LONGEST_GAP = 300  # frames in a row that may fail to decode before the video is taken to have ended
_SLOWEST_RATE, _MOST_TICKS = 0.002, 2**16 - 1  # what OpenCV and MPEG-4 can state
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


class Frame(NamedTuple):
    number: int  # from 0
    time: float  # seconds from the start
    image: NDArray[np.uint8]  # upright RGB


def is_video_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


class Video:
    """A video file. Once `frames` has ended, `fault` says why some or all of them could not be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fault: TightboxError | None = None

    def frames(self, stride: int = 1) -> Generator[Frame, None, None]:
        """Every `stride`th frame that can be decoded."""
        number, last, lost, time = 0, -1, 0, -math.inf
        with _opened(self.path) as capture:
            interval = 1 / _stated_rate(capture)
            # OpenCV tells a damaged frame and the end alike. Only a later frame shows which it was.
            while number - last <= _LONGEST_GAP:
                if capture.grab():
                    stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                    # A bare stream has no clock, and that of joined recordings starts again.
                    time = max(stamp, 0) if stamp > time else time + interval
                    lost, last = lost + number - last - 1, number
                    if number % stride == 0 and (pixels := capture.retrieve()[1]) is not None:
                        yield Frame(number, time, np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels)))
                number += 1
        if cause := _why_incomplete(self.path, last + 1 - lost, lost):
            self.fault = TightboxError(f"{self.path}: {cause}")

    def stated_length(self) -> int:
        """The number of frames, which most containers only estimate; 0 if it is unknown."""
        with _opened(self.path) as capture:
            return max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def rate(self) -> float:
        """Frames a second, on average. A recording at a variable rate may state any figure, even 1000."""
        with _opened(self.path) as capture:
            stated, count, first, last = _stated_rate(capture), 0, math.inf, -math.inf
            capture.set(cv2.CAP_PROP_FORMAT, -1)  # packets are not decoded
            while capture.grab():
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                count, first, last = count + 1, min(first, stamp), max(last, stamp)
        measured = (count - 1) / (last - first) if first < last else stated
        return stated if math.isclose(measured, stated, rel_tol=_RATE_TOLERANCE) else measured


def _ffmpeg_name(path: Path) -> Any:
    """Absolute, or FFmpeg reads `12:30.mp4` as a protocol; bytes, as OpenCV crashes on a name that is not UTF-8."""
    return os.fsencode(path.absolute())


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    """One that could not be opened has no frames."""
    capture = cv2.VideoCapture(_ffmpeg_name(path), cv2.CAP_FFMPEG)
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # not the default in every release
        yield capture
    finally:
        capture.release()


def _stated_rate(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate < math.inf else _USUAL_RATE


def _why_incomplete(path: Path, read: int, lost: int) -> str | None:
    try:
        with path.open("rb") as file:
            is_cut = _stated_bytes(file) > path.stat().st_size
    except OSError as error:
        return f"the video cannot be read ({error.strerror}). Check the path."
    if is_cut:
        return f"the video is cut short; {read} frames could be read. Copy or download it again."
    if not read:
        return "not a readable video. Replace it, or save it as MP4 (H.264)."
    return f"the video is damaged; {read} frames could be read, and {lost} not. Copy it again." if lost else None


def _stated_bytes(file: BinaryIO) -> int:
    """How long an AVI, Matroska or MP4 file says that it is, at least.

    Its count of frames can't tell whether it is cut: a trimmed video, or one with longer sound, states too many.
    """
    start = file.read(128).ljust(128, b"\0")
    if start.startswith(b"RIFF"):
        return (int.from_bytes(start[4:8], "little") + 1) % 2**32  # all ones is unknown
    if _MATROSKA_SEGMENT in start[:64]:
        before, _, size = start.partition(_MATROSKA_SEGMENT)
        width = 9 - size[0].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(size[:width]) & unknown
        return 0 if length == unknown else len(before) + 4 + width + length
    end = place = 0
    while start[4:8] == b"ftyp" and place <= file.seek(0, os.SEEK_END) - 16:
        file.seek(place)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        if (length := long_length if length == 1 else length) < 8:
            break
        place += length
        end = place if kind in (b"mdat", b"moof", b"moov") else end  # cameras append data of their own
    return end


def _writable_rate(rate: float) -> float:
    """OpenCV makes a rate of 239.123 into 239,123 ticks a second, which is more than the codec can count."""
    rate = min(max(rate, _SLOWEST_RATE), _MOST_TICKS)
    return round(rate, math.floor(math.log10(_MOST_TICKS / rate)))


def signature(mark: bytes) -> bytes:
    """An MP4 box that players pass over, to end a file with."""
    return struct.pack(">I4s", 8 + len(mark), b"free") + mark


@contextmanager
def video_writer(path: Path, rate: float, ending: bytes = b"") -> Iterator[Callable[[NDArray[np.uint8]], None]]:
    """A function that adds an RGB frame to an MP4 file, which appears once it is complete. Give at least one."""
    writer, count = cv2.VideoWriter(), 0

    def write(image: NDArray[np.uint8]) -> None:
        nonlocal count
        # Colour is stored for pairs of pixels, and OpenCV would cut off an odd row or column.
        if image.shape[0] % 2 or image.shape[1] % 2:
            image = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")
        # MPEG-4 Part 2: OpenCV's wheels have no H.264 encoder, and their VP9 takes 25 times as long.
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (image.shape[1], image.shape[0])
        if not count and not writer.open(_ffmpeg_name(partial), cv2.CAP_FFMPEG, codec, _writable_rate(rate), size):
            raise TightboxError(f"{path}: cannot write a video of {size[0]}x{size[1]} pixels; a side may have 8190.")
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        count += 1

    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial:
        partial.touch()  # OpenCV would not say why it can't
        try:
            yield write
        finally:
            writer.release()
        if Video(partial).stated_length() != count:  # nor does it report a failed write
            raise TightboxError(f"{path}: the video could not be written whole. Check that the disk has room.")
        with partial.open("ab") as file:
            file.write(ending)
