"""How far each side of a box lies from its object's."""

import math
from dataclasses import dataclass

import numpy as np

from tightbox.evaluation.sweep import Floats

SIDES = ("left", "top", "right", "bottom")
OUTWARD = np.array([-1, -1, 1, 1])
CLIP_PIXELS = 1.0  # labels are rarely surer than this
_SPARED_SHARE = 0.95
_ROUNDING = 1e-6


@dataclass(frozen=True)
class SideError:
    """Percentages are of the true box's width (left, right) or height (top, bottom)."""

    pixels: float  # the median distance from the true side
    percent: float
    bias_pixels: float  # the mean error: positive is outward, so too loose
    bias_percent: float
    clipped: float  # how often, in percent, the side cuts into the object by more than `CLIP_PIXELS`


@dataclass(frozen=True)
class SideErrors:
    """Of the boxes that found an object. Without any, each figure is NaN."""

    boxes: int
    left: SideError
    top: SideError
    right: SideError
    bottom: SideError
    all: SideError  # the four together; its `clipped` counts the boxes that clip on any side
    margin: float  # in percent of a predicted box: the padding on each side after which 95% of them clip nothing

    @property
    def rows(self) -> dict[str, SideError]:
        return {name: getattr(self, name) for name in (*SIDES, "all")}


def spans(boxes: Floats) -> Floats:
    """For each side of [N, 4] boxes, the width or height that it moves along; at least a pixel."""
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2).clip(1)


def side_errors(boxes: Floats, truth: Floats) -> SideErrors:
    """Compare [N, 4] xyxy boxes with their objects'."""
    if not len(boxes):
        blank = SideError(*[math.nan] * 5)
        return SideErrors(0, blank, blank, blank, blank, blank, math.nan)
    pixels = (boxes - truth) * OUTWARD
    percent, cuts = 100 * pixels / spans(truth), (-pixels - CLIP_PIXELS).clip(0)

    def summarize(sides: slice) -> SideError:
        errors = pixels[:, sides], percent[:, sides]
        medians, means = [np.median(np.abs(error)) for error in errors], [error.mean() for error in errors]
        return SideError(*map(float, [*medians, *means, 100 * (cuts[:, sides] > _ROUNDING).any(1).mean()]))

    left, top, right, bottom = (summarize(slice(side, side + 1)) for side in range(4))
    margin = 100 * np.quantile((cuts / spans(boxes)).max(1), _SPARED_SHARE, method="inverted_cdf")
    return SideErrors(len(boxes), left, top, right, bottom, summarize(slice(None)), float(margin))
