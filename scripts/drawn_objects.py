"""Drawn scenes with exact boxes, which teach the start weights what VOC can't: crowds, small things and true edges."""

import json
import string
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.images import read_image

KINDS = ("ellipse", "rectangle", "polygon", "blob", "star", "ring", "stroke", "text")
DETAIL = 4  # masks are drawn this many times larger, so that a side can fall between pixels
LEAST_VISIBLE = 0.6
LEAST_CONTRAST = 14  # mean difference from what lies behind, in the colour that differs most
LETTERS = list(string.ascii_letters + string.digits)
FIRST_ID = 1_000_000  # of the images and the kinds, clear of VOC's own

Pixels = NDArray[np.float32]
Photos = list[Path]


class Scene(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: list[list[float]]
    kinds: list[int]
    hidden: list[bool]


def _between(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _surface(random: np.random.Generator, photos: Photos, height: int, width: int) -> Pixels:
    """A colour with a patch of a photo showing through it, faintly or wholly."""
    photo = read_image(photos[random.integers(len(photos))])
    side = int(min(photo.shape[:2]) * _between(random, 0.08, 0.4)) + 2
    top, left = (random.integers(extent - side + 1) for extent in photo.shape[:2])
    patch = photo[top : top + side, left : left + side].astype(np.float32)
    repeats = random.choice([0, 1, 3])
    patch = cv2.copyMakeBorder(patch, 0, side * repeats, 0, side * repeats, cv2.BORDER_REFLECT)
    patch = cv2.resize(patch, (width, height))
    color = random.uniform(10, 250) + random.normal(0, random.choice([5, 25, 60]), 3)
    textured = random.choice([0.05, 0.3, 1.0, 1.0])
    base = color if random.random() < 0.6 else patch.mean((0, 1))
    return ((patch - patch.mean((0, 1))) * textured + base).astype(np.float32)


def _outline(kind: str, random: np.random.Generator) -> NDArray[np.uint8]:
    """One upright shape that fills a square mask, or for text a strip."""
    mask = np.zeros((256, 256), np.uint8)
    if kind == "text":
        text, font = "".join(random.choice(LETTERS, random.integers(1, 8))), int(random.integers(5))
        mask = np.zeros((192, 900), np.uint8)
        cv2.putText(mask, text, (20, 130), font, 4, 255, int(random.integers(6, 18)))
        left, top, width, height = cv2.boundingRect(mask)
        return mask[top : top + height, left : left + width]
    corners = {"rectangle": 4, "polygon": random.choice([3, 5, 6, 8]), "star": 2 * random.integers(3, 8)}.get(kind, 48)
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    radii = np.ones(corners)
    if kind == "star":
        radii[::2] = random.uniform(0.25, 0.6)
    if kind in ("blob", "stroke"):
        radii = np.exp(
            sum(random.normal(0, 0.3 / wave) * np.cos(wave * angles + random.uniform(0, 7)) for wave in (2, 3, 5))
        )
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]
    points = (128 + 116 * points / np.abs(points).max(0)).astype(np.int32)
    if kind in ("ring", "stroke"):
        shown = points if kind == "ring" else points[: random.integers(14, 36)]
        cv2.polylines(mask, [shown], kind == "ring", 255, int(random.integers(12, 24)))
    else:
        cv2.fillPoly(mask, [points], 255)
    left, top, width, height = cv2.boundingRect(mask)
    return mask[top : top + height, left : left + width]


def _skin(random: np.random.Generator, photos: Photos, height: int, width: int) -> Pixels:
    """A surface, often with marks on it, whose edges are not the object's."""
    skin = _surface(random, photos, height, width)
    for _ in range(random.choice([0, 0, 1, 4])):
        color, place = random.uniform(0, 255, 3).tolist(), (random.uniform(0.2, 0.8, 2) * [width, height]).astype(int)
        if random.random() < 0.5:
            cv2.circle(skin, place.tolist(), int(min(height, width) * random.uniform(0.05, 0.2)), color, -1)
        else:
            cv2.line(skin, place.tolist(), (place + random.integers(-60, 60, 2)).tolist(), color, 8)
    return skin


def _paste(
    canvas: Pixels, owners: NDArray[np.int16], number: int, skin: Pixels, outline: NDArray[np.uint8], matrix: Pixels
) -> float:
    """Paint one object, and mark the fine pixels that it covers with its number. Returns how many must stay in view."""
    corners = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]) * [*outline.shape[::-1], 1] @ matrix.T
    low, high = np.floor(corners.min(0)).astype(int) - 1, np.ceil(corners.max(0)).astype(int) + 1
    fine = (matrix - np.column_stack([np.zeros((2, 2)), low])) * DETAIL
    size = (high - low).tolist()
    mask = cv2.warpAffine(outline, fine, [side * DETAIL for side in size]) > 127
    paint = cv2.warpAffine(skin, fine / DETAIL, size, borderMode=cv2.BORDER_REFLECT)
    cover = cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)[..., None]
    start, end = low.clip(0), np.minimum(high, canvas.shape[1::-1])

    def window(origin: NDArray[np.int64] | int, scale: int) -> tuple[slice, slice]:
        (left, top), (right, bottom) = (start - origin) * scale, (end - origin) * scale
        return slice(top, bottom), slice(left, right)

    change = (paint[window(low, 1)].clip(0, 255) - canvas[window(0, 1)].clip(0, 255)) * cover[window(low, 1)]
    canvas[window(0, 1)] = canvas[window(0, 1)].clip(0, 255) + change
    owners[window(0, DETAIL)][mask[window(low, DETAIL)]] = number
    is_faint = np.abs(change).max(-1).sum() < LEAST_CONTRAST * cover[window(low, 1)].sum()
    return np.inf if is_faint else LEAST_VISIBLE * mask.sum()


def draw_scene(seed: int, photos: Photos, height: int = 384, width: int = 384) -> Scene:
    """Up to four species, each of like objects at like sizes, as on a belt, a slide or a page."""
    random = np.random.default_rng(seed)
    canvas, owners = _surface(random, photos, height, width), np.zeros((height * DETAIL, width * DETAIL), np.int16)
    kinds, needs = [], []
    for size in sorted((_between(random, 14, 260) for _ in range(random.integers(1, 5))), reverse=True):
        kind = int(random.integers(len(KINDS)))
        outline = _outline(KINDS[kind], random)
        skin, stretch = _skin(random, photos, *outline.shape), np.exp(random.normal(0, 0.25) * np.array([1, -1]))
        turn = random.choice([0, 0.05, 0.2] if KINDS[kind] == "text" else [0, 0.2, np.pi])
        for _ in range(random.integers(1, 2 + min(10, int(300 / size)))):
            angle = random.uniform(-turn, turn)
            scale = size * random.uniform(0.8, 1.2) * stretch / max(outline.shape)
            linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
            shift = random.uniform(0.05, 0.95, 2) * [width, height] - linear @ outline.shape[::-1] / 2
            kinds.append(kind)
            tinted = skin + random.normal(0, 8, 3).astype(np.float32)
            needs.append(_paste(canvas, owners, len(kinds), tinted, outline, np.column_stack([linear, shift])))
    canvas = cv2.GaussianBlur(canvas, (0, 0), _between(random, 0.2, 1.2))
    canvas += random.standard_normal(canvas.shape, np.float32) * random.choice([0, 2, 6])
    scene = Scene(canvas.clip(0, 255).round().astype(np.uint8), [], [], [])
    for number, (kind, least) in enumerate(zip(kinds, needs, strict=True), start=1):
        shown = (owners == number).view(np.uint8)
        if visible := cv2.countNonZero(shown):
            scene.boxes.append([side / DETAIL for side in cv2.boundingRect(shown)])
            scene.kinds.append(kind)
            scene.hidden.append(visible < least)
    return scene


def _save_scene(photos: Photos, folder: Path, seed: int) -> Scene:
    scene = draw_scene(seed, photos)
    cv2.imwrite(str(folder / f"drawn-{seed}.jpg"), scene.pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 65 + seed % 35])
    return scene


def add_scenes(folder: Path, count: int) -> None:
    """Add scenes to the COCO-format split in `folder`, textured from its photos. Their kinds follow its classes."""
    labels = folder / "annotations.json"
    coco = json.loads(labels.read_bytes())
    save = partial(_save_scene, [folder / image["file_name"] for image in coco["images"]], folder)
    coco["categories"] += [{"id": number, "name": name} for number, name in enumerate(KINDS, FIRST_ID)]
    with ProcessPoolExecutor(initializer=cv2.setNumThreads, initargs=(0,)) as pool:
        for seed, scene in enumerate(pool.map(save, range(count), chunksize=32)):
            height, width, _ = scene.pixels.shape
            image = FIRST_ID + seed
            coco["images"].append({"id": image, "file_name": f"drawn-{seed}.jpg", "width": width, "height": height})
            for box, kind, hidden in zip(scene.boxes, scene.kinds, scene.hidden, strict=True):
                place = {"id": len(coco["annotations"]) + 1, "image_id": image, "category_id": FIRST_ID + kind}
                coco["annotations"].append({**place, "bbox": box, "iscrowd": int(hidden)})
    labels.write_text(json.dumps(coco), encoding="utf-8")
