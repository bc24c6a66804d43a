"""The papers' way to feed a network: whole images, scaled and mirrored, in batches of one orientation."""

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tightbox.inference.resizing import fitted_size, resize, scaled_size
from tightbox.spec import Preprocessing
from tightbox.training.augmentation import recolor
from tightbox.training.batches import ORDER_STREAM, Augment, Batches, Phase
from tightbox.training.recipe import Recipe
from tightbox.training.sources import Picture, Sources


def tested_short_side(sizes: NDArray[np.int64], preprocessing: Preprocessing) -> int:
    """The short side at which a model sees these images: its own, or else that of the typical image."""
    return preprocessing.short_side or round(np.median(sizes.min(1) / sizes.max(1)) * preprocessing.long_side)


class WholeImages:
    """Draws each image's short side from the recipe's range. The long side's limit grows with that range."""

    def __init__(self, sources: Sources, recipe: Recipe, preprocessing: Preprocessing) -> None:
        self.sources, self.recipe, self.preprocessing = sources, recipe, preprocessing
        self.usual_side = tested_short_side(sources.split.sizes, preprocessing)

    def __call__(self, index: int, random: np.random.Generator, phase: Phase) -> Picture:
        assert self.recipe.short_sides
        picture = self.sources[index]
        least, most = self.recipe.short_sides
        height, width = self._size(index, int(random.integers(least, most + 1)), most)
        pixels = resize(picture.pixels, (height, width), self.preprocessing.antialias)
        boxes = picture.boxes * np.tile(np.array([width, height]) / picture.pixels.shape[1::-1], 2)
        if self.recipe.flip and random.random() < 0.5:
            pixels = np.asarray(cv2.flip(pixels, 1), np.uint8)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        return picture._replace(pixels=recolor(pixels, random, self.recipe.color), boxes=boxes.astype(np.float32))

    def _size(self, index: int, short_side: int, most: int) -> tuple[int, int]:
        tested, (height, width) = self.preprocessing, self.sources.split.sizes[index].tolist()
        if tested.short_side is None:
            return scaled_size(height, width, tested.long_side / max(height, width) * short_side / self.usual_side)
        long_side = round(tested.long_side * max(1, most / tested.short_side))
        return fitted_size(height, width, replace(tested, long_side=long_side, short_side=short_side))


class OrientedBatches(Batches):
    """Upright and lying images never share a batch, which spares padding. Each kind is filled up to whole batches."""

    def __init__(self, augment: Augment, sizes: NDArray[np.int64], batch: int, multiple: int, seed: int) -> None:
        is_upright = sizes[:, 0] > sizes[:, 1]
        self.kinds, self.batch = [np.flatnonzero(is_upright), np.flatnonzero(~is_upright)], batch
        super().__init__(augment, sum(map(self._filled, self.kinds)), multiple, seed)

    def shuffle(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng([self.seed, ORDER_STREAM, epoch])
        order = np.concatenate([np.resize(random.permutation(kind), self._filled(kind)) for kind in self.kinds])
        return random.permutation(order.reshape(-1, self.batch)).ravel()

    def _filled(self, kind: NDArray[np.int64]) -> int:
        return len(kind) + -len(kind) % self.batch
