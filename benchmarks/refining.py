"""How much `refine` tightens boxes, and how fast. Each command prints one table.

python benchmarks/refining.py peer DATA/cards DATA/bccd --race RACE   another detector's AP, before and after
python benchmarks/refining.py loose DATA/voc DATA/cards               loosened true boxes, beside GrabCut
python benchmarks/refining.py true DATA/cards --race RACE             how far true boxes are moved
python benchmarks/refining.py speed PHOTO                             100 boxes against one `predict`
python benchmarks/refining.py large --work FOLDER                     drawn 4000x3000 images with exact edges

RACE is what race.py leaves, and a dataset's truth is `truth/NAME.val.json` beside its folder.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw
from tables import table_head, table_row

import tightbox
from tightbox.datasets import Dataset
from tightbox.images import read_image
from tightbox.inference.resizing import fitted_size, resize

LOOSENING, LEAST_SIDE = 0.15, 32
LARGE = 4000, 3000


def table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    print(table_head(columns))
    for row in rows:
        print(table_row(row), flush=True)


def truth_file(data: Path) -> Path:
    return data.parent / "truth" / f"{data.name}.val.json"


def truth_of(data: Path) -> Dataset:
    return tightbox.read_dataset(truth_file(data), images=data)


def trained_on(data: Path, args: argparse.Namespace) -> tightbox.Model:
    return tightbox.load(args.race / f"{data.name}-{args.run}")


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = (
        (np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])).clip(0).prod(-1)
    )
    return shared / (sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)) - shared)


def peer(args: argparse.Namespace) -> None:
    scores = []
    for data in args.data:
        truth, given = truth_of(data), args.race / f"{data.name}-{args.peer_run}" / "results.json"
        with tempfile.TemporaryDirectory() as out:
            refined = tightbox.refine(truth_file(data), out, model=trained_on(data, args), results=given, images=data)
            before, after = (tightbox.evaluate(path, truth).as_dict() for path in (given, refined.path))
        scores.append([[before[key], after[key], after[key] - before[key]] for key in ("AP", "AP90")])
    named = [*zip((data.name for data in args.data), scores, strict=True), ("Mean", np.mean(scores, 0))]
    rows = ([name, *(f"{old:.1f} | {new:.1f} | {gain:+.1f}" for old, new, gain in row)] for name, row in named)
    table(["Dataset", "AP", "Refined", "Gain", "AP90", "Refined", "Gain"], rows)


def grabcut(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The extent of what GrabCut keeps, from the box enlarged so that it holds the object, in a crop around it."""
    limits, spans = np.tile(image.shape[1::-1], 2), np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]
    crop, search = ((box + share * spans).round().clip(0, limits).astype(int) for share in (0.5, LOOSENING))
    pixels = image[crop[1] : crop[3], crop[0] : crop[2]].copy()
    mask, start = np.zeros(pixels.shape[:2], np.uint8), (*(search[:2] - crop[:2]), *(search[2:] - search[:2]))
    if (search == crop).all():  # it needs some background
        return box
    cv2.grabCut(pixels, mask, start, None, None, 5, cv2.GC_INIT_WITH_RECT)
    x, y, width, height = cv2.boundingRect(mask & 1)
    return np.array([x, y, x + width, y + height]) + np.tile(crop[:2], 2) if width else box


def loose(args: argparse.Namespace) -> None:
    model = tightbox.load(args.model)

    def row(data: Path) -> list[object]:
        random, paths, parts = np.random.default_rng(0), [], []
        for sample in truth_of(data).splits["val"]:
            truth = sample.objects.boxes[~sample.objects.crowd]
            truth = truth[(truth[:, 2:] - truth[:, :2]).min(1) >= LEAST_SIDE]
            shifts = random.uniform(-LOOSENING, LOOSENING, truth.shape) * np.tile(truth[:, 2:] - truth[:, :2], 2)
            given = (truth + shifts).clip(0, [sample.width, sample.height] * 2)
            parts.append((truth, given, model.refine(sample.path, given).boxes))
            paths += [sample.path] * len(truth)
        truth, given, refined = map(np.concatenate, zip(*parts, strict=True))
        some = random.permutation(len(truth))[: args.sample]
        cv2.setRNGSeed(0)
        cut = np.array([grabcut(read_image(paths[place]), given[place]) for place in some])
        before, after = (np.median(abs(boxes - truth)) for boxes in (given, refined))
        sampled = (np.median(abs(boxes - truth[some])) for boxes in (given[some], refined[some], cut))
        return [
            data.name,
            len(truth),
            f"{before:.1f}",
            f"{after:.1f}",
            f"{after / before:.2f}",
            *map("{:.1f}".format, sampled),
        ]

    columns = (
        "Dataset",
        "Boxes",
        "Loose, px",
        "Refined",
        "Ratio",
        f"Sample of {args.sample}: loose",
        "Refined",
        "GrabCut",
    )
    table(columns, map(row, args.data))


def true(args: argparse.Namespace) -> None:
    def row(data: Path) -> list[object]:
        model, overlaps = trained_on(data, args), []
        for sample in truth_of(data).splits["val"]:
            truth = sample.objects.boxes[~sample.objects.crowd]
            overlaps.extend(ious(truth, model.refine(sample.path, truth).boxes))
        return [data.name, len(overlaps), *(f"{value:.3f}" for value in np.percentile(overlaps, [50, 10]))]

    table(["Dataset", "Boxes", "Median IoU", "Lowest tenth"], map(row, args.data))


def speed(args: argparse.Namespace) -> None:
    def row(name: str) -> list[object]:
        model, photo, random = tightbox.load(name), read_image(args.photo), np.random.default_rng(0)
        image = resize(photo, fitted_size(*photo.shape[:2], model.spec.preprocessing))
        boxes = np.sort(random.uniform(0, image.shape[1::-1], (100, 2, 2)), axis=1).reshape(-1, 4)
        times = []
        for _ in range(40):  # in turn, so that both meet the same machine
            marks = [time.perf_counter()]
            for call in (lambda: model.predict(image), lambda: model.refine(image, boxes)):
                call()
                marks.append(time.perf_counter())
            times.append(np.diff(marks) * 1000)
        predict, refine = np.median(times[5:], axis=0)
        return [Path(name).name, f"{predict:.1f}", f"{refine:.1f}", f"{refine / predict:.2f}"]

    table(["Model", "predict, ms", "refine 100 boxes, ms", "Ratio"], map(row, args.models))


def draw_scene(random: np.random.Generator, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Rectangles, ellipses and triangles of 3% to 30% of the width on a shaded ground, with their boxes and classes."""
    picture = cv2.resize(random.integers(30, 110, (4, 5, 3), dtype=np.uint8), size, interpolation=cv2.INTER_CUBIC)
    room, boxes, labels = np.array([size[0] // 3, size[1] // 2]), [], []
    for slot in random.permutation(6)[: random.integers(3, 7)]:
        extent = np.exp(random.uniform(np.log(0.04), np.log(0.23)) + random.uniform(-0.28, 0.28, 2)) * size[0]
        width, height = extent.astype(int).tolist()
        corner = np.array([slot % 3, slot // 3]) * room + random.integers(2, room - [width, height] - 2)
        label, mask = int(random.integers(3)), Image.new("1", (width, height))
        pen, right, bottom = ImageDraw.Draw(mask), width - 1, height - 1
        if label == 2:
            pen.polygon([(0, bottom), (right, bottom), (int(random.integers(width)), 0)], fill=1)
        else:
            (pen.ellipse if label else pen.rectangle)((0, 0, right, bottom), fill=1)
        picture[corner[1] :, corner[0] :][:height, :width][np.array(mask)] = random.integers(120, 256, 3)
        boxes.append(mask.getbbox() + np.tile(corner, 2))
        labels.append(label)
    return picture, np.array(boxes, float), labels


def shapes_model(work: Path, epochs: int) -> tightbox.Model:
    """Trained on the same kind of scene, drawn at a quarter of the size, as the model sees it smaller still."""
    if not (work / "run" / "model.safetensors").exists():
        random, size = np.random.default_rng(0), (LARGE[0] // 4, LARGE[1] // 4)
        (work / "data").mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number in range(120):
            picture, boxes, labels = draw_scene(random, size)
            Image.fromarray(picture).save(work / "data" / f"{number}.jpg", quality=95)
            images.append({"id": number, "file_name": f"{number}.jpg"})
            for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels, strict=True):
                annotations.append({"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        categories = [{"id": id, "name": name} for id, name in enumerate(["rectangle", "ellipse", "triangle"])]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (work / "data" / "train.json").write_text(json.dumps(coco))
        tightbox.train(work / "data", work / "run", size=384, epochs=epochs, validate=False, overwrite=True)
    return tightbox.load(work / "run")


def as_photographed(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    cv2.setRNGSeed(int(random.integers(2**31)))
    noise = cv2.randn(np.empty(picture.shape, np.int16), (0, 0, 0), (4, 4, 4))
    noisy = cv2.add(cv2.GaussianBlur(picture, (0, 0), 1.0), noise, dtype=cv2.CV_8U)
    return cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_COLOR)


def large(args: argparse.Namespace) -> None:
    model = shapes_model(args.work, args.epochs)

    def rows() -> Iterator[list[object]]:
        for name, spoil in (("Exact", lambda picture, _: picture), ("Blur, noise and JPEG", as_photographed)):
            random, errors, count = np.random.default_rng(1), [], 0
            for _ in range(args.images):
                picture, truth, _ = draw_scene(random, LARGE)
                picture = spoil(picture, np.random.default_rng(count))
                found = model.predict(picture)
                overlaps = ious(truth[:, None], found.boxes)
                best, hit = overlaps.argmax(1), overlaps.max(1) > 0.5
                errors.append(abs(np.stack([found.boxes, model.refine(picture, found).boxes])[:, best] - truth)[:, hit])
                count += len(truth)
            before, after = np.concatenate(errors, 1)
            figures = np.median(before), np.median(after), after.mean()
            yield [name, f"{len(after)} of {count}", *map("{:.2f}".format, figures), f"{(after < 1).mean():.0%}"]

    table(["Edges", "Found", "Predicted, median px", "Refined", "Refined, mean", "Sides within 1 px"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for command in (peer, loose, true, speed, large):
        parsers[command] = commands.add_parser(command.__name__)
        parsers[command].set_defaults(command=command)
    for command in (peer, loose, true):
        parsers[command].add_argument("data", type=Path, nargs="+")
    for command in (peer, true):
        parsers[command].add_argument("--race", type=Path, required=True)
        parsers[command].add_argument("--run", default="tight-s-300-0", help="the model in RACE/NAME-RUN")
    parsers[peer].add_argument("--peer-run", default="peer-300")
    parsers[loose].add_argument("--model", help="by default the bundled one")
    parsers[loose].add_argument("--sample", type=int, default=60, help="boxes for GrabCut, which is slow")
    parsers[speed].add_argument("photo", type=Path)
    parsers[speed].add_argument("--models", nargs="+", default=["tight-n", "tight-s"], help="names, files or exports")
    parsers[large].add_argument("--work", type=Path, required=True, help="keeps the model that is trained for this")
    parsers[large].add_argument("--epochs", type=int, default=4)
    parsers[large].add_argument("--images", type=int, default=20)
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
