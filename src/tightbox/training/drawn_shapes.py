"""A small drawn dataset with exact boxes."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "rectangle", "triangle")
SPLITS = {"train": 200, "val": 24}
WIDTH, HEIGHT = 256, 192


def draw_scene(random: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """A picture of up to six shapes that do not touch, and each one's class and xywh box, measured from its pixels."""
    backdrop = Image.fromarray(random.integers(30, 110, (4, 5, 3), dtype=np.uint8))
    picture = backdrop.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    objects = []
    for slot in random.permutation(6)[: random.integers(2, 7)]:
        room = np.array([WIDTH // 3, HEIGHT // 2])
        size = random.integers(28, room - 4)
        corner = np.array([slot % 3, slot // 3]) * room + random.integers(1, room - size - 1)
        left, top, right, bottom = map(int, (*corner, *(corner + size)))
        label, mask = int(random.integers(len(SHAPES))), Image.new("L", picture.size)
        pen = ImageDraw.Draw(mask)
        if SHAPES[label] == "triangle":
            pen.polygon([(left, bottom), (right, bottom), (int(random.integers(left, right)), top)], fill=255)
        else:
            (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)((left, top, right, bottom), fill=255)
        picture.paste(tuple(random.integers(120, 256, 3).tolist()), mask=mask)
        left, top, right, bottom = mask.getbbox() or (0, 0, 0, 0)
        objects.append((label, [left, top, right - left, bottom - top]))
    return picture, objects


def draw_dataset(folder: Path, splits: dict[str, int] = SPLITS) -> None:
    """Write the scenes in COCO's format, one folder a split."""
    random = np.random.default_rng(0)
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(SHAPES)]
    for split, count in splits.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number in range(1, count + 1):
            picture, objects = draw_scene(random)
            picture.save(folder / split / f"{split}-{number:03}.png", compress_level=1)
            images.append({"id": number, "file_name": f"{split}-{number:03}.png", "width": WIDTH, "height": HEIGHT})
            annotations += [{"image_id": number, "category_id": label + 1, "bbox": box} for label, box in objects]
        numbered = [{"id": number, **annotation} for number, annotation in enumerate(annotations, start=1)]
        coco = {"images": images, "annotations": numbered, "categories": categories}
        (folder / split / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")
