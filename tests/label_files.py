"""Writes one set of labels as each labelling tool would. Shared by the tests and by benchmarks/datasets.py."""

import csv
import io
import json
from typing import NamedTuple

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 200, 100
NAMES = ["café", "cat", "猫 dog"]


class Picture(NamedTuple):
    name: str
    objects: list  # of (class name, left, top, right, bottom)


def random_pictures(count, boxes=3, seed=0):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 160, (count, boxes, 2)) / 4
    corners = np.concatenate([starts, starts + rng.integers(8, 200, (count, boxes, 2)) / 4], 2).tolist()
    return [
        Picture(f"{image:06d}.jpg", [(NAMES[row % 3], *box) for row, box in enumerate(own)])
        for image, own in enumerate(corners)
    ]


def jpeg(seed=0, size=(WIDTH, HEIGHT), **options):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(blocks).resize(size).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def write(folder, files):
    """Write {relative path: text, bytes or JSON}, and return the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else _json(content)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def images_of(pictures, folder="images"):
    return {f"{folder}/{picture.name}": jpeg(seed) for seed, picture in enumerate(pictures)}


def _json(content):
    return json.dumps(content, ensure_ascii=False, indent=0)


def _csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def coco(pictures):
    objects = [(image, *row) for image, picture in enumerate(pictures, 1) for row in picture.objects]
    content = {
        "images": [{"id": i, "file_name": p.name, "width": WIDTH, "height": HEIGHT} for i, p in enumerate(pictures, 1)],
        "annotations": [
            {"id": id, "image_id": image, "category_id": NAMES.index(name) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for id, (image, name, x1, y1, x2, y2) in enumerate(objects, 1)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(NAMES, 1)],
    }
    return {"annotations.json": _json(content)}


def yolo(pictures):
    def row(name, x1, y1, x2, y2):
        x, y, w, h = (x1 + x2) / 2 / WIDTH, (y1 + y2) / 2 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT
        return f"{NAMES.index(name)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"

    labels = {f"labels/{p.name[:-4]}.txt": "".join(row(*one) for one in p.objects) for p in pictures}
    return {"data.yaml": f"train: images\nnames: {NAMES}\n", **labels}


def voc_xml(objects, size=(WIDTH, HEIGHT), filename="", extra=""):
    rows = "".join(
        f"<object>\n<name>{name}</name>\n<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        f"</bndbox>{extra}\n</object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>\n{size}\n{rows}</annotation>\n"


def voc(pictures):
    return {f"Annotations/{p.name[:-4]}.xml": voc_xml(p.objects, filename=p.name) for p in pictures}


def table(pictures):
    rows = [(p.name, WIDTH, HEIGHT, *row) for p in pictures for row in p.objects or [[""] * 5]]
    return {"labels.csv": _csv([["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], *rows])}


def cvat(pictures):
    def image(id, picture):
        boxes = "".join(
            f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            for name, x1, y1, x2, y2 in picture.objects
        )
        return f'<image id="{id}" name="{picture.name}" width="{WIDTH}" height="{HEIGHT}">\n{boxes}</image>\n'

    images = "".join(image(*pair) for pair in enumerate(pictures))
    return {"annotations.xml": f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{images}</annotations>\n'}


def label_studio_result(type, **value):
    return {"type": type, "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def label_studio(pictures):
    def result(name, x1, y1, x2, y2):
        x, y, width, height = 100 * x1 / WIDTH, 100 * y1 / HEIGHT, 100 * (x2 - x1) / WIDTH, 100 * (y2 - y1) / HEIGHT
        return label_studio_result("rectanglelabels", x=x, y=y, width=width, height=height, rectanglelabels=[name])

    tasks = [
        {
            "id": id,
            "data": {"image": f"/data/upload/3/0a1b2c3d-{p.name}"},
            "annotations": [{"result": [result(*row) for row in p.objects]}],
        }
        for id, p in enumerate(pictures, 1)
    ]
    return {"project-3.json": _json(tasks)}


def labelme(pictures):
    def file(picture):
        shapes = [
            {"label": name, "points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in picture.objects
        ]
        return _json({"shapes": shapes, "imagePath": picture.name, "imageWidth": WIDTH, "imageHeight": HEIGHT})

    return {f"images/{picture.name[:-4]}.json": file(picture) for picture in pictures}


def _via_regions(picture):
    return [
        {
            "shape_attributes": {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1},
            "region_attributes": {"animal": name},
        }
        for name, x1, y1, x2, y2 in picture.objects
    ]


def via(pictures):
    return {"via.json": _json({f"{p.name}1": {"filename": p.name, "regions": _via_regions(p)} for p in pictures})}


def via_csv(pictures):
    rows = [
        (p.name, *map(json.dumps, region.values()))
        for p in pictures
        for region in _via_regions(p) or [{"shape": {}, "attributes": {}}]
    ]
    return {"via.csv": _csv([["filename", "region_shape_attributes", "region_attributes"], *rows])}


def createml(pictures):
    def annotation(name, x1, y1, x2, y2):
        box = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
        return {"label": name, "coordinates": box}

    items = [{"image": p.name, "annotations": [annotation(*row) for row in p.objects]} for p in pictures]
    return {"annotations.json": _json(items)}


EXPORTS = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "cvat": cvat,
    "label-studio": label_studio,
    "labelme": labelme,
    "via": via,
    "via-csv": via_csv,
    "createml": createml,
    "csv": table,
}


def contents(split, names):
    """A split as a list of pictures, rounded for comparison."""
    return [
        Picture(
            s.path.name,
            [
                (names[n], *box)
                for n, box in zip(s.objects.labels, s.objects.exact_boxes.round(2).tolist(), strict=True)
            ],
        )
        for s in split
    ]


def kinds(found):
    return sorted(problem.kind for problem in found.problems)
