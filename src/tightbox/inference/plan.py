"""Which views of an image the network is shown, and how their detections become one result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.inference.multiscale import merge_views, multiscale_views
from tightbox.inference.tiling import SCORE_REACH, merge_tiles, tile_windows
from tightbox.inference.views import View, Window, input_size
from tightbox.spec import ModelSpec

SMALLEST_TILE = 32


def above_threshold(found: Detections, spec: ModelSpec, threshold: float | None) -> Detections:
    """Those that reach `threshold`, or without one the model's own, which may differ by class."""
    if threshold is None and spec.class_thresholds:
        return found[found.scores >= np.array(spec.class_thresholds, np.float32)[found.labels]]
    return found[found.scores >= (spec.threshold if threshold is None else threshold)]


@dataclass(frozen=True)
class Plan:
    spec: ModelSpec
    threshold: float | None  # None is the model's own
    tile: int | None
    tta: bool

    @classmethod
    def choose(cls, spec: ModelSpec, threshold: float | None, tile: bool | int | None, tta: bool) -> "Plan":
        """Check the user's options, and fill those left open from the model's spec."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise TightboxError(f"The threshold is {threshold}, but scores run from 0 to 1. For 25%, give 0.25.")
        if tile is None:
            side = spec.tile
        elif tile is True:
            side = spec.tile or spec.preprocessing.short_side or spec.preprocessing.long_side
        elif tile is False:
            side = None
        elif tile < SMALLEST_TILE:
            raise TightboxError(f"A tile of {tile} pixels is too small. Give at least {SMALLEST_TILE}.")
        else:
            side = tile
        return cls(spec, threshold, side, tta)

    @property
    def score_floor(self) -> float:
        """The lowest score that can change the result, so that a threshold only ever filters final scores."""
        if self.tta:
            return 0.0
        lowest = min(self.spec.class_thresholds or [self.spec.threshold]) if self.threshold is None else self.threshold
        return lowest * SCORE_REACH if self.tile else lowest

    def views(self, height: int, width: int) -> list[list[View]]:
        """The views of each window: the tiles, if there are any, and then the whole image."""
        whole = Window(0, 0, width, height)
        if self.tile is None or max(height, width) <= self.tile:
            # A model trained on tiles knows objects at the tiles' scale, in a small image too.
            return [self._views_of(whole, self.tile if self.spec.tile else None)]
        tiles = [self._views_of(window, self.tile) for window in tile_windows(height, width, self.tile)]
        return [*tiles, self._views_of(whole, None)]

    def _views_of(self, window: Window, tile: int | None) -> list[View]:
        if self.tta:
            return multiscale_views(window, self.spec, tile)
        return [View(window, input_size(window, self.spec.preprocessing, tile))]

    def merge(self, views: Sequence[Sequence[View]], found: Sequence[Detections]) -> Detections:
        """The image's result, from the detections of each of its views in order."""
        count = len(views[0])
        by_window = [found[i : i + count] for i in range(0, len(found), count)]
        *by_tile, merged = [merge_views(parts, self.spec) if self.tta else parts[0] for parts in by_window]
        if by_tile:
            merged = merge_tiles(by_tile, [of_window[0].window for of_window in views[:-1]], merged)
        return above_threshold(merged, self.spec, self.threshold)
