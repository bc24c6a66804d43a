"""Can the default model learn page-wide bars, 3-pixel lines, scenes of 500 objects, and tiny defects in huge images?

    python benchmarks/hard_scenes.py --jobs 4

Draws each dataset, trains for a fixed number of epochs at the images' own resolution, and prints the AP.
Exits with 1 if a scene is below 80 AP50.
"""

import argparse
import json
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import tightbox

TARGET = 80
Box = tuple[int, int, int, int]  # left, top, width, height
Drawing = tuple[np.ndarray, list[Box]]


def paper(random: np.random.Generator, width: int, height: int, cell: int = 96) -> np.ndarray:
    """A light, blotchy and grainy background."""
    blotches = random.integers(170, 240, (height // cell + 2, width // cell + 2, 3), dtype=np.uint8)
    grain = random.integers(0, 12, (height, width, 1), dtype=np.uint8)
    return cv2.resize(blotches, (width, height), interpolation=cv2.INTER_LINEAR) + grain


def ink(random: np.random.Generator, page: np.ndarray, boxes: list[Box], round: bool = False) -> Drawing:
    for left, top, width, height in boxes:
        rows, columns = (2 * (np.arange(side) + 0.5) / side - 1 for side in (height, width))
        inside = np.hypot(rows[:, None], columns) <= (1 if round else 2)
        page[top : top + height, left : left + width][inside] = random.integers(0, 110, 3)
    return page, boxes


def bars(random: np.random.Generator) -> Drawing:
    boxes = []
    for row in random.permutation(10)[: random.integers(2, 7)].tolist():
        left, right, height = *random.integers(0, 16, 2).tolist(), int(random.integers(8, 36))
        boxes.append((left, 48 * row + int(random.integers(2, 46 - height)), 384 - left - right, height))
    return ink(random, paper(random, 384, 480), boxes)


def lines(random: np.random.Generator) -> Drawing:
    boxes: list[Box] = []
    taken = np.zeros((384, 384), bool)
    for _ in range(12):
        width, height = random.permutation([3, random.integers(40, 300)]).tolist()
        left, top = int(random.integers(384 - width)), int(random.integers(384 - height))
        if not taken[top : top + height, left : left + width].any():
            taken[max(0, top - 8) : top + height + 8, max(0, left - 8) : left + width + 8] = True
            boxes.append((left, top, width, height))
    return ink(random, paper(random, 384, 384), boxes)


def crowds(random: np.random.Generator) -> Drawing:
    boxes = []
    for cell in random.permutation(25 * 25)[:500].tolist():
        side = int(random.integers(12, 22))
        left, top = (25 * np.array(divmod(cell, 25)) + 7 + random.integers(1, 25 - side, 2)).tolist()
        boxes.append((left, top, side, side))
    return ink(random, paper(random, 640, 640), boxes, round=True)


def defects(random: np.random.Generator) -> Drawing:
    """Among scratches and specks that are not defects."""
    page = paper(random, 4000, 3000, cell=40)
    for _ in range(150):
        start, shade = random.integers((4000, 3000)), random.integers(40, 150, 3).tolist()
        cv2.line(page, start.tolist(), (start + random.integers(-150, 150, 2)).tolist(), shade, 1)
        cv2.circle(page, random.integers((4000, 3000)).tolist(), 1, shade, -1)
    boxes = [(*random.integers((3988, 2988)).tolist(), 12, 12) for _ in range(10)]
    return ink(random, page, boxes, round=True)


class Scene(NamedTuple):
    draw: Callable[[np.random.Generator], Drawing]
    images: tuple[int, int]  # to train and to validate on
    epochs: int
    size: int | None  # None trains on tiles


SCENES = {
    "bars": Scene(bars, (200, 30), 40, 480),
    "lines": Scene(lines, (200, 30), 60, 384),
    "crowds": Scene(crowds, (64, 8), 60, 640),
    "defects": Scene(defects, (16, 6), 3, None),
}


def write_dataset(folder: Path, scene: Scene) -> None:
    random = np.random.default_rng(0)
    for split, count in zip(("train", "val"), scene.images, strict=True):
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number in range(1, count + 1):
            pixels, boxes = scene.draw(random)
            cv2.imwrite(str(folder / split / f"{number}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])
            height, width = pixels.shape[:2]
            images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
            annotations += [{"image_id": number, "category_id": 1, "bbox": box} for box in boxes]
        numbered = [{"id": number, **box} for number, box in enumerate(annotations, start=1)]
        coco = {"images": images, "annotations": numbered, "categories": [{"id": 1, "name": "mark"}]}
        (folder / split / "annotations.json").write_text(json.dumps(coco))


def learn(name: str, folder: Path, given: argparse.Namespace) -> float:
    scene = SCENES[name]
    write_dataset(folder / "data", scene)
    epochs = given.epochs or scene.epochs
    options = {"device": given.device, "workers": given.workers, "start": given.start, "overwrite": True}
    run = tightbox.train(
        folder / "data", folder / "run", size=scene.size, tile=not scene.size, epochs=epochs, **options
    )
    assert run.metrics
    scores = "".join(f"{run.metrics[key]:7.1f}" for key in ("AP50", "AP75", "AP"))
    print(f"{name:8}{scores}{epochs:8}{run.images_seen:8}{run.seconds:9.0f}", flush=True)
    return run.metrics["AP50"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--epochs", type=int, help="in place of each scene's own")
    parser.add_argument("--jobs", type=int, default=1, help="scenes to train at once")
    parser.add_argument("--device")
    parser.add_argument("--workers", type=int, help="as for `tightbox train`")
    parser.add_argument("--from", dest="start", help="as for `tightbox train`")
    parser.add_argument("--out", type=Path, help="keep the datasets and runs here")
    given = parser.parse_args()
    print(f"{'scene':8}{'AP50':>7}{'AP75':>7}{'AP':>7}{'epochs':>8}{'images':>8}{'seconds':>9}", flush=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        runs = [pool.submit(learn, name, (given.out or Path(scratch)) / name, given) for name in given.scenes]
        scores = [run.result() for run in as_completed(runs)]
    raise SystemExit(min(scores) < TARGET)


if __name__ == "__main__":
    main()
