"""Canvases packed with scaled, mirrored and recoloured crops. Nothing here rotates, so boxes stay tight."""

import math
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tightbox.training.batches import Phase
from tightbox.training.rarity import class_weights
from tightbox.training.recipe import Recipe
from tightbox.training.sources import Picture, Sources

BLIND_CROPS = 0.25  # share of crops placed without regard to the objects, so that the background is learnt too
STRETCH_SHARE = 0.09  # of the range of zoom, by which one axis may gain and the other lose
LEAST_FIT = 0.7  # a crop may shrink by this factor beyond its zoom, to show an object whole
CALM_STRENGTH = 0.5
GROWING_EPOCHS = (16, 128)
WARP_BLUR = 1 / 12  # bilinear sampling blurs about as much as mixing in this share of each neighbour
GREY = (124, 116, 104)  # what padding is equal to after normalization


class Placement(NamedTuple):
    """Maps a picture's (x, y) to a window's: point * scale + shift. A negative x scale mirrors."""

    scale: NDArray[np.float64]
    shift: NDArray[np.float64]


class PackedCrops:
    """Fills a canvas with one, two or four crops, as many as leave room for the dataset's typical object."""

    def __init__(self, sources: Sources, recipe: Recipe) -> None:
        self.sources, self.recipe = sources, recipe
        self.canvas = canvas_for(sources)
        self.divisible = np.median(sources.object_sizes(), axis=0) < 0.45 * self.canvas
        split = sources.split
        self.rarity = class_weights(split.class_counts(split.labels.max() + 1), recipe.balance)
        odds = np.zeros(len(split))
        np.maximum.at(odds, split.owners, self.rarity[split.labels] * ~split.crowd)
        self.companion_odds = np.cumsum(np.where(odds > 0, odds, odds[odds > 0].mean()))

    def __call__(self, index: int, random: np.random.Generator, phase: Phase) -> Picture:
        """A canvas that holds a crop of image `index`; a calm one looks more like an unaltered image."""
        strength = strength_at(phase, self.recipe.growth)
        packed = not phase.calm and random.random() < self.recipe.mosaic
        columns, rows = (
            [0, int(side * random.uniform(0.35, 0.65)), side] if packed and divisible else [0, side]
            for side, divisible in zip(self.canvas, self.divisible, strict=True)
        )
        windows = list(product(pairwise(columns), pairwise(rows)))
        indices = np.searchsorted(self.companion_odds, random.random(len(windows)) * self.companion_odds[-1])
        indices[random.integers(len(windows))] = index
        pixels = np.empty((self.canvas[1], self.canvas[0], 3), np.uint8)
        parts = []
        for source, ((left, right), (top, bottom)) in zip(indices, windows, strict=True):
            part = self._crop(self.sources[int(source)], np.array([right - left, bottom - top]), random, strength)
            pixels[top:bottom, left:right] = part.pixels
            parts.append((part.boxes + np.array([left, top] * 2, np.float32), part.labels, part.crowd))
        boxes, labels, crowd = (np.concatenate(field) for field in zip(*parts, strict=True))
        return Picture(pixels, boxes, labels, crowd)

    def _crop(
        self, picture: Picture, window: NDArray[np.int64], random: np.random.Generator, strength: float
    ) -> Picture:
        placement = self._place(picture, window, random, strength)
        if self.recipe.flip and random.random() < 0.5:
            mirror = np.array([-1, 1])
            placement = Placement(placement.scale * mirror, placement.shift * mirror + [window[0], 0])
        part = cut(picture, placement, window, self.recipe.least_visible)
        pixels = refocus(part.pixels, random, self.recipe.sharpness * strength)
        return part._replace(pixels=recolor(pixels, random, self.recipe.color * strength))

    def _place(
        self, picture: Picture, window: NDArray[np.int64], random: np.random.Generator, strength: float
    ) -> Placement:
        """Scale at random, then shift so that the window shows as much picture as it can, and one whole object."""
        least, most = np.log([self.recipe.least_zoom, self.recipe.most_zoom]) * strength
        stretch = random.uniform(-1, 1) * (most - least) * STRETCH_SHARE
        scale = np.exp(random.uniform(least, most) + np.array([stretch, -stretch]))
        odds = np.cumsum(self.rarity[picture.labels] * ~picture.crowd)
        anchor = None
        if len(odds) and odds[-1] and random.random() > BLIND_CROPS:
            anchor = picture.boxes[np.searchsorted(odds, random.random() * odds[-1], side="right")]
            room = (window / ((anchor[2:] - anchor[:2]) * scale)).min()
            scale = scale * np.clip(room, LEAST_FIT if self.recipe.least_zoom < 1 else 1, 1)
        slack = window - np.array(picture.pixels.shape[1::-1]) * scale
        low, high = np.minimum(slack, 0), np.maximum(slack, 0)
        if anchor is not None:
            limits = np.sort([-anchor[:2] * scale, window - anchor[2:] * scale], axis=0)
            low, high = np.clip(limits, low, high)
        return Placement(scale, random.uniform(low, high))


def canvas_for(sources: Sources) -> NDArray[np.int64]:
    """The [width, height] of a typical image, widened if the objects of images of another shape would not fit."""
    split, multiple = sources.split, sources.preprocessing.multiple
    largest = np.zeros((len(split), 2))
    np.maximum.at(largest, split.owners[~split.crowd], sources.object_sizes())
    typical = np.percentile(sources.sizes[:, ::-1], 70, axis=0, method="nearest")
    sides = np.maximum(typical, LEAST_FIT * np.percentile(largest, 95, axis=0))
    return np.asarray(np.ceil(sides / multiple) * multiple, np.int64)


def strength_at(phase: Phase, growth: float) -> float:
    """Gentle changes teach fastest, until the images have been seen so often that they could be learnt by heart."""
    first, last = GROWING_EPOCHS
    return CALM_STRENGTH if phase.calm else 1 + growth * math.log2(min(max(phase.epoch, first), last) / first)


def cut(picture: Picture, placement: Placement, window: NDArray[np.int64], least_visible: float) -> Picture:
    """What a [width, height] window shows. Objects that are mostly outside it become crowd."""
    scale, shift = placement
    # OpenCV counts from the centre of the first pixel, boxes from its corner.
    matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
    pixels = cv2.warpAffine(picture.pixels, matrix, (int(window[0]), int(window[1])), borderValue=GREY)
    corners = np.sort(picture.boxes.reshape(-1, 2, 2) * scale + shift, axis=1)
    shown = np.clip(corners, 0, window)
    visible = (shown[:, 1] - shown[:, 0]).prod(1) / (corners[:, 1] - corners[:, 0]).prod(1)
    kept = visible > 0
    crowd = picture.crowd | (visible < least_visible)
    boxes = shown.reshape(-1, 4).astype(np.float32)
    return Picture(np.asarray(pixels, np.uint8), boxes[kept], picture.labels[kept], crowd[kept])


def refocus(pixels: NDArray[np.uint8], random: np.random.Generator, strength: float) -> NDArray[np.uint8]:
    """Blur or sharpen, around the sharpness that the picture had before it was warped, which is what inference sees."""
    if not strength:
        return pixels
    neighbour = random.uniform(-1, 1) * strength * 0.25 - WARP_BLUR
    kernel = np.array([neighbour, 1 - 2 * neighbour, neighbour])
    return np.asarray(cv2.sepFilter2D(pixels, -1, kernel, kernel), np.uint8)


def recolor(pixels: NDArray[np.uint8], random: np.random.Generator, strength: float) -> NDArray[np.uint8]:
    """Change brightness, contrast, saturation and white balance in one pass. Hue stays: it can be the class."""
    if not strength:
        return pixels
    gain, contrast, saturation = np.exp(random.uniform(-1, 1, 3) * strength * [0.4, 0.3, 0.6])
    balance = np.exp(random.uniform(-1, 1, (3, 1)) * strength * 0.08)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    matrix = np.column_stack([mixing * contrast, np.full(3, 118 * (1 - contrast))]) * gain * balance
    return np.asarray(cv2.transform(pixels, matrix), np.uint8)
