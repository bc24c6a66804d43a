"""A confusion matrix that stays small enough to read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MOST_CLASSES = 20
MOST_PAIRS = 8


@dataclass(frozen=True)
class Confusion:
    names: list[str]  # of the classes shown. After them come the other classes together, if any, then the background
    others: int  # how many classes those are
    counts: list[list[int]]  # by true and then predicted class. Between the others, only mistakes are counted
    pairs: list[tuple[str, str, int]]  # the most frequent confusions between two classes: true, predicted, count


def confusion_of(rows: NDArray[np.int64], names: Sequence[str]) -> Confusion:
    """From `Outcome.confusions`. Of many classes, it shows those most confused with another, then with nothing."""
    background = len(names)
    wrong = rows[rows[:, 0] != rows[:, 1]]
    swapped = wrong[(wrong < background).all(1)]
    involved = [np.bincount(some.ravel(), minlength=background + 1)[:background] for some in (rows, wrong, swapped)]
    used = np.count_nonzero(involved[0])
    shown = np.sort(np.lexsort(-np.array(involved))[: min(used, MOST_CLASSES)])
    others = int(used - len(shown))
    size = len(shown) + bool(others) + 1
    places = np.full(background + 1, len(shown))
    places[shown], places[background] = np.arange(len(shown)), size - 1
    kept = places[rows[(rows[:, 0] != rows[:, 1]) | np.isin(rows[:, 0], shown)]]
    counts = np.bincount(kept[:, 0] * size + kept[:, 1], minlength=size * size).reshape(size, size)
    pairs, times = np.unique(swapped, axis=0, return_counts=True)
    frequent = np.argsort(-times, kind="stable")[:MOST_PAIRS]
    return Confusion(
        [names[label] for label in shown],
        others,
        counts.tolist(),
        [(names[pairs[row, 0]], names[pairs[row, 1]], int(times[row])) for row in frequent],
    )
