"""The geometry of small charts. `charts.html` draws them as SVG, which follows the page's colours and stays sharp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

LEFT, RIGHT, TOP, BOTTOM = 36, 308, 8, 168  # of the plot, within a view of 320 by 208
_MOST_ROWS = 11

Line = tuple[str, ArrayLike, str]  # a name, values and a colour


@dataclass(frozen=True)
class Series:
    name: str
    values: list[float]
    color: str  # a colour of the shared style


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    axis: str  # what runs along x
    xs: list[float]
    labels: list[str]  # one for each x
    series: list[Series]
    y_ticks: list[float]
    style: str = ".1f"
    marker: float | None = None  # an x to point out

    def x(self, value: float) -> float:
        inset = 0 if self.is_curve else 14
        return round(float(np.interp(value, [self.xs[0], self.xs[-1]], [LEFT + inset, RIGHT - inset])), 1)

    def y(self, value: float) -> float:
        return round(float(np.interp(value, [self.y_ticks[0], self.y_ticks[-1]], [BOTTOM, TOP])), 1)

    def points(self, series: Series) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in zip(self.xs, series.values, strict=True) if not math.isnan(y)]

    @property
    def is_curve(self) -> bool:
        """Whether there are too many points to mark each."""
        return len(self.xs) > _MOST_ROWS

    @property
    def rows(self) -> range:
        """The places in `xs` that the table of numbers lists."""
        return range(0, len(self.xs), math.ceil(len(self.xs) / _MOST_ROWS))

    @property
    def x_ticks(self) -> range:
        return self.rows[:: 2 if len(self.rows) > 7 else 1]


def make_chart(
    title: str,
    caption: str,
    axis: str,
    xs: Sequence[float],
    series: Sequence[Line],
    *,
    labels: Sequence[str] | None = None,
    limits: tuple[float, float] = (0, 0),
    style: str = ".1f",
    marker: float | None = None,
) -> Chart:
    """The y axis covers `limits` and all the values."""
    lines = [Series(name, np.asarray(values, float).tolist(), color) for name, values, color in series]
    known = [*limits, *(value for line in lines for value in line.values if not math.isnan(value))]
    labels = labels or [f"{x:.3g}" for x in xs]
    return Chart(
        title, caption, axis, list(xs), list(labels), lines, round_ticks(min(known), max(known)), style, marker
    )


def round_ticks(low: float, high: float) -> list[float]:
    """Up to seven round numbers that cover a range."""
    high = high if high > low else low + 1
    rough = (high - low) / 5
    step = next(
        step for factor in (1, 2, 5, 10) if (step := factor * 10.0 ** math.floor(math.log10(rough))) >= rough * 0.999
    )
    return [
        round(step * place, 12) for place in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ]
