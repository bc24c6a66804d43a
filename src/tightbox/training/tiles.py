"""Training on tiles of large images, each decoded once for many tiles.

An image's tiles are dealt into bundles, and an epoch visits the bundles in pools. Crops are drawn from within a pool,
so only a pool or two need be in memory, however large the dataset.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Objects, Split
from tightbox.images import read_image
from tightbox.inference.resizing import resize
from tightbox.inference.tiling import OVERLAP, tile_windows
from tightbox.inference.views import Window, input_size
from tightbox.spec import ModelSpec
from tightbox.training.batches import ORDER_STREAM, Augment, Batches, Phase
from tightbox.training.cache import BundleCache
from tightbox.training.sources import Picture, Sources

BUNDLE_TILES = 32  # enough to make decoding cheap, and few enough that a pool mixes many images
MOST_BUNDLES = 6  # of an image; a very large one has larger bundles instead
POOL_BYTES = 2**28
OCCUPIED_SHARE = 0.75  # of a pool's tiles at least, by repeating them, so that rare objects are met often
TELLING_PIECE = 0.3  # of a tile; a piece of a larger object is learnt, as `predict` joins such pieces
SMALLEST_IN_OVERVIEW = 4  # pixels


class Tile(NamedTuple):
    bundle: int
    place: int  # in the bundle
    size: tuple[int, int]  # as the network sees it
    objects: Objects


def fullest_tile(split: Split, side: int) -> Split:
    """The objects of the tile that has most, as a split of one image. A model needs room for these, not an image's."""
    places = np.column_stack([split.owners, split.boxes[:, :2] // side])
    tiles, members, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    image, objects = split.subset([int(tiles[counts.argmax(), 0])]), split.objects[members.ravel() == counts.argmax()]
    return replace(image, offsets=np.array([0, len(objects)]), objects=objects, unmended=None)


class Tiling:
    """Which tiles there are, in the same places and at the same scale as `predict` will see them."""

    def __init__(self, split: Split, spec: ModelSpec, least_visible: float) -> None:
        assert spec.tile
        self.split, self.side, self.preprocessing = split, spec.tile, spec.preprocessing
        self.least_visible = least_visible
        tiles = np.array([len(tile_windows(height, width, self.side)) for height, width in split.sizes.tolist()])
        self.shares = np.minimum(-(-tiles // BUNDLE_TILES), MOST_BUNDLES)
        self.owners = np.repeat(np.arange(len(split)), self.shares)
        self.turns = np.arange(len(self.owners)) - np.repeat(np.cumsum(self.shares) - self.shares, self.shares)
        own, shares = tiles[self.owners], self.shares[self.owners]
        self.counts = -(-(own - self.turns) // shares) + (own > 1)

    def views(self, bundle: int) -> list[tuple[Window, tuple[int, int]]]:
        """A bundle's windows and their sizes. The last is the whole image, in which `predict` finds large objects."""
        image = self.owners[bundle]
        height, width = self.split.sizes[image].tolist()
        windows = tile_windows(height, width, self.side)
        own = windows[self.turns[bundle] :: self.shares[image]]
        views = [(window, input_size(window, self.preprocessing, self.side)) for window in own]
        whole = Window(0, 0, width, height)
        return views if len(windows) == 1 else [*views, (whole, input_size(whole, self.preprocessing, None))]

    def tiles(self, bundle: int) -> list[Tile]:
        objects = self.split[int(self.owners[bundle])].objects
        return [
            Tile(bundle, place, size, self._seen(objects, window, size))
            for place, (window, size) in enumerate(self.views(bundle))
        ]

    def pixels(self, bundle: int) -> list[NDArray[np.uint8]]:
        image = read_image(self.split[int(self.owners[bundle])].path)
        return [
            resize(image[top:bottom, left:right], size, self.preprocessing.antialias)
            for (left, top, right, bottom), size in self.views(bundle)
        ]

    def _seen(self, objects: Objects, window: Window, size: tuple[int, int]) -> Objects:
        """The objects in a window, in its pixels. Those that it shows too little of become crowd."""
        corners = objects.exact_boxes.reshape(-1, 2, 2)
        shown = corners.clip(window[:2], window[2:]) - window[:2]
        whole, part = corners[:, 1] - corners[:, 0], shown[:, 1] - shown[:, 0]
        scale = np.array(size[::-1]) / window.size[::-1]
        is_piece = (whole > OVERLAP * self.side) & (part >= TELLING_PIECE * self.side)
        is_unclear = np.where(is_piece, 1, part / whole).prod(1) < self.least_visible
        is_overview = max(window.size) > self.side
        if is_overview:
            is_unclear |= (whole.max(1) <= OVERLAP * self.side) | ((whole * scale).max(1) < SMALLEST_IN_OVERVIEW)
        boxes, areas = (shown * scale).reshape(-1, 4), (part * scale).prod(1)
        seen = Objects(boxes, objects.labels, objects.crowd | is_unclear, areas, objects.ids)
        return seen[(part * scale).min(1) > 0.01]


class PoolSources(Sources):
    """A pool's tiles, as if they were a small dataset."""

    def __init__(self, tiles: list[Tile], tiling: Tiling, cache: BundleCache) -> None:
        self.tiles, self.bundles, self.preprocessing = tiles, cache, tiling.preprocessing
        self.sizes = np.array([tile.size for tile in tiles])
        self.ratios = np.ones((len(tiles), 4), np.float32)
        columns = zip(*(vars(tile.objects).values() for tile in tiles), strict=True)
        offsets = np.cumsum([0, *(len(tile.objects) for tile in tiles)])
        paths = tiling.split.encoded_paths[tiling.owners[[tile.bundle for tile in tiles]]]
        self.split = Split(paths, np.arange(len(tiles)), self.sizes, offsets, Objects(*map(np.concatenate, columns)))

    def __getitem__(self, index: int) -> Picture:
        bundle, place, size, objects = self.tiles[index]
        return Picture(self.bundles.tile(bundle, place, size), objects.boxes, objects.labels, objects.crowd)


class TileBatches(Batches):
    """An epoch has one canvas for every tile, blank ones included."""

    def __init__(
        self,
        split: Split,
        spec: ModelSpec,
        least_visible: float,
        augment_for: Callable[[Sources], Augment],
        seed: int,
        cache_bytes: int,
    ) -> None:
        self.tiling, self.augment_for = Tiling(split, spec, least_visible), augment_for
        counts = self.tiling.counts
        self.images, self.multiple, self.seed = int(counts.sum()), spec.preprocessing.multiple, seed
        tile_bytes = 3 * spec.preprocessing.long_side * (spec.preprocessing.short_side or spec.preprocessing.long_side)
        bundle_bytes = tile_bytes * int(counts.max())
        self.pool_count = math.ceil(len(counts) / max(2, POOL_BYTES // bundle_bytes))
        # Loading runs ahead into the next pool, so two must fit whatever the limit.
        slots = max(cache_bytes // bundle_bytes, 2 * math.ceil(len(counts) / self.pool_count))
        self.cache = BundleCache(self.tiling.pixels, min(slots, len(counts)), int(counts.max()), tile_bytes)
        self.pools, self.pool = lru_cache(maxsize=2)(self._pools), lru_cache(maxsize=3)(self._pool)

    def picture(self, place: int, random: np.random.Generator, phase: Phase) -> Picture:
        starts, _ = self.pools(phase.epoch)
        number = int(np.searchsorted(starts, place, side="right")) - 1
        return self.pool(phase.epoch, number)(place - int(starts[number]), random, phase)

    def _pools(self, epoch: int) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
        """Where each of an epoch's pools starts, and its bundles."""
        bundles = np.random.default_rng([self.seed, ORDER_STREAM, epoch]).permutation(len(self.tiling.counts))
        pools = np.array_split(bundles, self.pool_count)
        return np.cumsum([0, *(self.tiling.counts[pool].sum() for pool in pools)]), pools

    def _pool(self, epoch: int, number: int) -> Augment:
        tiles = [tile for bundle in self.pools(epoch)[1][number].tolist() for tile in self.tiling.tiles(bundle)]
        order = np.random.default_rng([self.seed, ORDER_STREAM, epoch, number + 1]).permutation(len(tiles))
        tiles = [tiles[place] for place in order]
        occupied = [tile for tile in tiles if not tile.objects.crowd.all()]
        if not occupied:
            return partial(_as_it_is, PoolSources(tiles, self.tiling, self.cache))
        # The repeats come last, where only the draw of a canvas's further crops reaches them.
        wanted = (len(tiles) - len(occupied)) * OCCUPIED_SHARE / (1 - OCCUPIED_SHARE)
        repeats = occupied * max(0, round(wanted / len(occupied)) - 1)
        return self.augment_for(PoolSources(tiles + repeats, self.tiling, self.cache))


def _as_it_is(sources: Sources, index: int, random: np.random.Generator, phase: Phase) -> Picture:
    return sources[index]
