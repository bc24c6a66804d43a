"""Writing predictions as they come. No writer replaces a file that is not an earlier prediction."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from tightbox.errors import TightboxError
from tightbox.inference.coco_results import PIXEL_DECIMALS, SCORE_DECIMALS, CocoIds, rounded
from tightbox.inference.frames import FramePrediction
from tightbox.inference.model import Prediction
from tightbox.inference.sources import as_text, is_video, output_paths
from tightbox.whole_files import written_whole

Found = Prediction | FramePrediction
Write = Callable[[Path, Found], None]

CSV_COLUMNS = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score")
_VIDEO_COLUMNS = ("frame", "time")
_TIME_DECIMALS = 4
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# How each of the files written here begins, and no label file does.
_EARLIER_PREDICTIONS = re.compile(
    rb'\Z|\[\n(\]|\{"image":.*"detections":|\{"image_id":.*"score":)|' + ",".join(CSV_COLUMNS).encode()
)


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if _EARLIER_PREDICTIONS.match(file.read(8192)):
                return
    raise TightboxError(f"{path} exists and is not a file of predictions by tightbox. Choose another name, or move it.")


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """Standard output, or a file that appears only once it is complete."""
    if path is None:
        yield sys.stdout
        return
    check_replaceable(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


@contextmanager
def json_list(path: Path | None) -> Iterator[Callable[[Iterable[object]], None]]:
    """A function that adds items to a JSON list, one to a line."""
    with open_output(path) as file:
        lead = "[\n"

        def extend(items: Iterable[object]) -> None:
            nonlocal lead
            if lines := b",\n".join(map(msgspec.json.encode, items)):
                file.write(lead + lines.decode())
                lead = ",\n"

        yield extend
        file.write("\n]\n" if lead == ",\n" else "[\n]\n")


def _rows(prediction: Found) -> Iterator[tuple[str, int, float, list[float]]]:
    found = prediction.detections
    scores, boxes = rounded(found.scores, SCORE_DECIMALS), rounded(found.boxes, PIXEL_DECIMALS)
    return zip(found.class_names, found.labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)


def _moment(prediction: Found) -> dict[str, float]:
    if isinstance(prediction, Prediction):
        return {}
    return dict(zip(_VIDEO_COLUMNS, (prediction.frame, round(prediction.time, _TIME_DECIMALS)), strict=True))


@contextmanager
def json_writer(path: Path | None, category_ids: Sequence[int]) -> Iterator[Write]:
    def write(image: Path, prediction: Found) -> None:
        found = [
            {"name": name, "label": label, "category_id": category_ids[label], "score": score, "box": box}
            for name, label, score, box in _rows(prediction)
        ]
        size = {"width": prediction.width, "height": prediction.height}
        extend([{"image": as_text(image), **_moment(prediction), **size, "detections": found}])

    with json_list(path) as extend:
        yield write


@contextmanager
def coco_writer(path: Path | None, ids: CocoIds) -> Iterator[Write]:
    with json_list(path) as extend:
        yield lambda image, prediction: extend(ids.rows(image, prediction.detections))


@contextmanager
def csv_writer(path: Path | None, has_videos: bool) -> Iterator[Write]:
    def write(image: Path, prediction: Found) -> None:
        about = _as_cell(as_text(image)), prediction.width, prediction.height
        moment = [_moment(prediction).get(column) for column in video_columns]
        for name, _, score, box in _rows(prediction):
            # A lone carriage return ends a row for its readers, yet the csv module would leave it unquoted.
            (quoted if "\r" in about[0] + name else table).writerow((*about, _as_cell(name), *box, score, *moment))

    video_columns = _VIDEO_COLUMNS if has_videos else ()
    with open_output(path) as file:
        table = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        table.writerow(CSV_COLUMNS + video_columns)
        yield write


def _as_cell(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


@contextmanager
def yolo_writer(out: Path, images: Sequence[Path], names: Sequence[str], with_scores: bool) -> Iterator[Write]:
    """One text file an image or a frame. Predictions look just like labels here, so no file is ever replaced."""
    is_one_file = out.suffix.lower() == ".txt"
    if is_one_file and (len(images) > 1 or is_video(images[0])):
        raise TightboxError(f"YOLO text takes one file for each image or frame. Give a folder in place of {out}.")
    targets = {images[0]: out} if is_one_file else output_paths(images, out, ".txt", ".frames")
    classes, class_lines = out / "classes.txt", "".join(f"{name}\n" for name in names).encode()
    in_the_way = [target for target in targets.values() if target.exists()]
    if classes.is_file() and classes.read_bytes() != class_lines:
        in_the_way.append(classes)
    if in_the_way:
        raise TightboxError(f"{in_the_way[0]} exists and may hold labels. Write YOLO text to a new folder.")

    def write(image: Path, prediction: Found) -> None:
        lines = []
        for _, label, score, (left, top, right, bottom) in _rows(prediction):
            across, down = prediction.width, prediction.height
            values = [(left + right) / 2 / across, (top + bottom) / 2 / down]
            values += [(right - left) / across, (bottom - top) / down] + [score] * with_scores
            lines.append(" ".join([str(label), *(f"{value:.6f}" for value in values)]) + "\n")
        frame_file = f"{prediction.frame:06}.txt" if isinstance(prediction, FramePrediction) else ""
        save(targets[image] / frame_file, "".join(lines).encode())

    yield write
    if not is_one_file and classes not in targets.values():
        save(classes, class_lines)


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
