"""Precision and recall at every threshold that makes a difference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def ratio(parts: NDArray[np.number], wholes: NDArray[np.number] | int) -> Floats:
    """NaN where there is nothing to divide by."""
    return parts / np.where(np.equal(wholes, 0), np.nan, wholes)


def rates(hits: NDArray[np.int64], shown: NDArray[np.int64], objects: NDArray[np.int64] | int) -> list[Floats]:
    """Precision, recall and F1, from 0 to 1."""
    return [ratio(hits, shown), ratio(hits, objects), ratio(2 * hits, shown + objects)]


@dataclass(frozen=True)
class Sweep:
    """One entry for each distinct score, highest first: equal scores pass or fail together."""

    scores: Floats
    precision: Floats
    recall: Floats
    f1: Floats

    @classmethod
    def of(cls, scores: Floats, hits: NDArray[np.bool_], objects: int) -> "Sweep":
        """Each of the results is a hit or a false alarm."""
        negated, level = np.unique(-scores, return_inverse=True)
        found = np.bincount(level[hits], minlength=len(negated))
        return cls(-negated, *rates(found.cumsum(), np.bincount(level).cumsum(), objects))

    @property
    def thresholds(self) -> Floats:
        """Halfway to the next score, which leaves the most room on both sides."""
        return (self.scores + np.append(self.scores[1:], np.minimum(self.scores[-1:], 0))) / 2
