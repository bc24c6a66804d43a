"""Drawn rectangles, and a backend that finds them without a network."""

import json

import cv2
import numpy as np
from PIL import Image

from tightbox.architectures import TightArchitecture
from tightbox.inference import Model
from tightbox.spec import ModelSpec, Preprocessing

NAMES = ("red", "green", "blue")
SCORES = (0.9, 0.6, 0.2)


class RectangleFinder:
    """Each patch of red, green or blue is an object of that class, with its class's score."""

    def __init__(self, smallest=1):
        self.smallest = smallest
        self.batches = []

    def run(self, images, sizes, threshold):
        self.batches.append((images.shape, sizes.tolist()))
        found = [self._find(image, threshold) for image in images]
        rows = np.zeros((len(images), max(map(len, found)) + 1, 6), np.float32)
        for padded, of_image in zip(rows, found, strict=True):
            padded[: len(of_image)] = np.reshape(of_image, (-1, 6))
        return rows[..., :4], rows[..., 4], rows[..., 5].astype(np.int64)

    def _find(self, image, threshold):
        return [
            (left, top, left + width, top + height, score, label)
            for label, score in enumerate(SCORES)
            if score >= threshold
            for left, top, width, height, _ in _patches(image[..., label] > 127)
            if min(width, height) >= self.smallest
        ]


def _patches(mask):
    return cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]


def make_spec(size=128, names=NAMES, short_side=None, **fields):
    fields = {"architecture": TightArchitecture(), "category_ids": (7, 8, 9), "threshold": 0.5} | fields
    preprocessing = Preprocessing(long_side=size, short_side=short_side)
    return ModelSpec(name="tight-s", names=names, preprocessing=preprocessing, **fields)


def make_model(size=128, smallest=1, **fields):
    return Model(RectangleFinder(smallest), make_spec(size, **fields))


def picture(height, width, objects=()):
    """`objects` are (left, top, right, bottom, label)."""
    image = np.zeros((height, width, 3), np.uint8)
    for left, top, right, bottom, label in objects:
        image[top:bottom, left:right, label] = 255
    return image


def save_picture(path, objects=(), height=96, width=128):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(height, width, objects)).save(path, "PNG")
    return path


def as_objects(found):
    return sorted((*box, label) for box, label in zip(found.boxes.tolist(), found.labels.tolist(), strict=True))


def save_coco(folder, scenes, category_ids=(3, 0, 11), names=NAMES):
    """A COCO dataset with one split, from {image id: objects}. Returns its file."""
    images, annotations = [], []
    for place, (image_id, objects) in enumerate(scenes.items()):
        save_picture(folder / "val" / f"scene{place}.png", objects)
        images.append({"id": image_id, "file_name": f"val/scene{place}.png", "width": 128, "height": 96})
        for left, top, right, bottom, label in objects:
            box = [left, top, right - left, bottom - top]
            about = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[label]}
            annotations.append(about | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, names, strict=True)]
    path = folder / "instances_val.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path
