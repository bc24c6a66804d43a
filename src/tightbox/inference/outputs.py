"""Writing predictions as they come. No writer replaces a file that is not an earlier prediction."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec
from PIL import Image

from tightbox.errors import TightboxError
from tightbox.inference.coco_results import PIXEL_DECIMALS, SCORE_DECIMALS, CocoIds, rounded
from tightbox.inference.model import Prediction
from tightbox.inference.sources import output_paths
from tightbox.whole_files import written_whole

Write = Callable[[Path, Prediction], None]

CSV_COLUMNS = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score")
_DRAWING_MARK = b"drawn by tightbox"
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


def _rows(prediction: Prediction) -> Iterator[tuple[str, int, float, list[float]]]:
    found = prediction.detections
    scores, boxes = rounded(found.scores, SCORE_DECIMALS), rounded(found.boxes, PIXEL_DECIMALS)
    return zip(found.class_names, found.labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)


def _text(image: Path) -> str:
    """A file's name need not be valid UTF-8."""
    return image.as_posix().encode(errors="backslashreplace").decode()


@contextmanager
def json_writer(path: Path | None, category_ids: Sequence[int]) -> Iterator[Write]:
    def write(image: Path, prediction: Prediction) -> None:
        found = [
            {"name": name, "label": label, "category_id": category_ids[label], "score": score, "box": box}
            for name, label, score, box in _rows(prediction)
        ]
        extend([{"image": _text(image), "width": prediction.width, "height": prediction.height, "detections": found}])

    with json_list(path) as extend:
        yield write


@contextmanager
def coco_writer(path: Path | None, ids: CocoIds) -> Iterator[Write]:
    with json_list(path) as extend:
        yield lambda image, prediction: extend(ids.rows(image, prediction.detections))


@contextmanager
def csv_writer(path: Path | None) -> Iterator[Write]:
    def write(image: Path, prediction: Prediction) -> None:
        about = _as_cell(_text(image)), prediction.width, prediction.height
        table.writerows((*about, _as_cell(name), *box, score) for name, _, score, box in _rows(prediction))

    with open_output(path) as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(CSV_COLUMNS)
        yield write


def _as_cell(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


@contextmanager
def yolo_writer(out: Path, images: Sequence[Path], names: Sequence[str], with_scores: bool) -> Iterator[Write]:
    """One text file an image. Predictions look just like labels here, so no existing file is ever replaced."""
    is_one_file = out.suffix.lower() == ".txt"
    if is_one_file and len(images) > 1:
        raise TightboxError(f"YOLO text takes one file an image, and there are {len(images)}. Give a folder as output.")
    targets = {images[0]: out} if is_one_file else output_paths(images, out, ".txt")
    classes, class_lines = out / "classes.txt", "".join(f"{name}\n" for name in names).encode()
    in_the_way = [target for target in targets.values() if target.exists()]
    if classes.is_file() and classes.read_bytes() != class_lines:
        in_the_way.append(classes)
    if in_the_way:
        raise TightboxError(f"{in_the_way[0]} exists and may hold labels. Write YOLO text to a new folder.")

    def write(image: Path, prediction: Prediction) -> None:
        lines = []
        for _, label, score, (left, top, right, bottom) in _rows(prediction):
            across, down = prediction.width, prediction.height
            values = [(left + right) / 2 / across, (top + bottom) / 2 / down]
            values += [(right - left) / across, (bottom - top) / down] + [score] * with_scores
            lines.append(" ".join([str(label), *(f"{value:.6f}" for value in values)]) + "\n")
        _save(targets[image], "".join(lines).encode())

    yield write
    if not is_one_file and classes not in targets.values():
        _save(classes, class_lines)


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def is_drawing(path: Path) -> bool:
    """Whether `save_drawing` wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _DRAWING_MARK in file.read(128)


def drawing_paths(images: Sequence[Path], folder: Path) -> dict[Path, Path]:
    targets = output_paths(images, folder, ".jpg")
    for target in targets.values():
        if target.exists() and not is_drawing(target):
            raise TightboxError(f"Drawing would overwrite {target}. Choose another folder for the pictures.")
    folder.mkdir(parents=True, exist_ok=True)
    return targets


def save_drawing(path: Path, picture: Image.Image) -> None:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90, subsampling=0, comment=_DRAWING_MARK)  # full colour keeps thin lines
    _save(path, content.getvalue())
