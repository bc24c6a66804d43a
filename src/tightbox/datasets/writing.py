"""Write label files. Each writer says where a split's images belong, and knows them by names that are safe."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import msgspec
import numpy as np
import yaml

from tightbox.datasets.dataset import Dataset, Split
from tightbox.errors import TightboxError

FileNames = dict[str, list[str]]  # of each split's images


class Writer(NamedTuple):
    write: Callable[[Dataset, FileNames, Path, int], None]
    image_folder: str  # with {split} for the split's name


def _write_coco(dataset: Dataset, names: FileNames, out: Path, voc_origin: int) -> None:
    categories = [{"id": id, "name": name} for id, name in zip(dataset.category_ids, dataset.names, strict=True)]
    for name, split in dataset.splits.items():
        objects, boxes = split.objects, split.objects.exact_boxes
        images = zip(split.ids.tolist(), names[name], _declared_sizes(split), strict=True)
        columns = (
            objects.ids + (objects.ids == 0) * (objects.ids.max(initial=0) + 1),  # pycocotools takes 0 for "no match"
            split.ids[split.owners],
            np.array(dataset.category_ids, np.int64)[objects.labels],
            np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).round(6),
            objects.areas.round(6),
            objects.crowd.astype(int),
        )
        content = {
            "info": {},
            "licenses": [],
            "categories": categories,
            "images": [{"id": id, "file_name": file, "width": w, "height": h} for id, file, (h, w) in images],
            "annotations": list(map(_CocoAnnotation, *(column.tolist() for column in columns))),
        }
        write_file(out / "annotations" / f"instances_{name}.json", msgspec.json.encode(content))


class _CocoAnnotation(msgspec.Struct, gc=False):
    id: int
    image_id: int | str
    category_id: int
    bbox: list[float]
    area: float
    iscrowd: int


def _write_yolo(dataset: Dataset, names: FileNames, out: Path, voc_origin: int) -> None:
    numbers = dataset.category_ids if dataset.format == "yolo" else range(len(dataset.names))
    config: dict[str, Any] = {name: f"images/{name}" for name in dataset.splits}
    config["names"] = dict(zip(numbers, dataset.names, strict=True))
    write_file(out / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode())
    for name, split in dataset.splits.items():
        boxes = split.objects.exact_boxes / split.sizes[split.owners][:, [1, 0, 1, 0]]
        fractions = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]).tolist()
        # Six digits, the usual number, are too few for 0.01 px on an image of over 10,000.
        row = "%d" + f" %.{max(6, len(str(split.sizes.max())) + 3)}f" * 4 + "\n"
        rows = [
            "" if crowd else row % (numbers[label], *box)
            for label, crowd, box in zip(split.labels.tolist(), split.crowd.tolist(), fractions, strict=True)
        ]
        (out / "images" / name).mkdir(parents=True, exist_ok=True)
        for file, text in zip(names[name], _by_image(split, rows), strict=True):
            write_file(out / "labels" / name / f"{os.path.splitext(file)[0]}.txt", text.encode())


def _write_voc(dataset: Dataset, names: FileNames, out: Path, voc_origin: int) -> None:
    for name in dataset.names:
        if re.search("[\x00-\x08\x0b-\x1f\ufffe\uffff]", name):
            raise TightboxError(f"The class name {name!r} holds a control character, which XML cannot. Rename it.")
    classes = [escape(name) for name in dataset.names]
    for name, split in dataset.splits.items():
        boxes = (split.objects.exact_boxes + np.array([voc_origin, voc_origin, 0, 0])).round(4).tolist()
        rows = [
            f"  <object>\n    <name>{classes[label]}</name>\n    <pose>Unspecified</pose>\n"
            f"    <truncated>0</truncated>\n    <difficult>{crowd:d}</difficult>\n    <bndbox>\n"
            f"      <xmin>{left:.12g}</xmin>\n      <ymin>{top:.12g}</ymin>\n"
            f"      <xmax>{right:.12g}</xmax>\n      <ymax>{bottom:.12g}</ymax>\n    </bndbox>\n  </object>\n"
            for label, crowd, (left, top, right, bottom) in zip(
                split.labels.tolist(), split.crowd.tolist(), boxes, strict=True
            )
        ]
        stems = [os.path.splitext(file)[0] for file in names[name]]
        images = zip(names[name], stems, _declared_sizes(split), _by_image(split, rows), strict=True)
        for file, stem, (height, width), objects in images:
            text = (
                f"<annotation>\n  <folder>JPEGImages</folder>\n  <filename>{escape(file)}</filename>\n  <size>\n"
                f"    <width>{width}</width>\n    <height>{height}</height>\n    <depth>3</depth>\n  </size>\n"
                f"{objects}</annotation>\n"
            )
            write_file(out / "Annotations" / f"{stem}.xml", text.encode())
        write_file(out / "ImageSets" / "Main" / f"{name}.txt", "".join(f"{stem}\n" for stem in stems).encode())


def _declared_sizes(split: Split) -> list[list[int]]:
    return (split.sizes * split.has_size[:, None]).tolist()


def _by_image(split: Split, rows: list[str]) -> Iterator[str]:
    offsets = split.offsets.tolist()
    return ("".join(rows[start:stop]) for start, stop in pairwise(offsets))


def write_file(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
    path.write_bytes(content)


WRITERS = {
    "coco": Writer(_write_coco, "images/{split}"),
    "yolo": Writer(_write_yolo, "images/{split}"),
    "voc": Writer(_write_voc, "JPEGImages"),
}
