"""The upright extent of the other shapes that labelling tools draw. Angles are clockwise, in radians."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]
NO_BOX: Box = (math.nan, math.nan, math.nan, math.nan)  # left out, and counted, when the dataset is mended


def points_extent(xs: Sequence[float], ys: Sequence[float]) -> Box:
    if not xs or not ys or math.isnan(sum(xs) + sum(ys)):
        return NO_BOX
    return min(xs), min(ys), max(xs), max(ys)


def rectangle_extent(x: float, y: float, width: float, height: float, angle: float = 0.0) -> Box:
    """Of a rectangle with its centre at (x, y), turned about that centre."""
    cos, sin = map(abs, cos_sin(angle))
    return _around(x, y, (width * cos + height * sin) / 2, (width * sin + height * cos) / 2)


def ellipse_extent(x: float, y: float, radius_x: float, radius_y: float, angle: float = 0.0) -> Box:
    cos, sin = cos_sin(angle)
    return _around(x, y, math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos))


def turned_extent(box: Box, angle: float) -> Box:
    """Of a box turned about its centre."""
    left, top, right, bottom = box
    if not angle:
        return box
    return rectangle_extent((left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top), angle)


def cos_sin(angle: float) -> tuple[float, float]:
    return (math.cos(angle), math.sin(angle)) if math.isfinite(angle) else (math.nan, math.nan)


def _around(x: float, y: float, reach_x: float, reach_y: float) -> Box:
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
