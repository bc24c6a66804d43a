"""How much more a rare class counts, since AP weighs all classes alike."""

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Split

RAREST_SHARE = 1 / 30  # of the commonest class; a handful of objects must not take over a step


def class_counts(split: Split, classes: int) -> NDArray[np.int64]:
    return np.bincount(split.labels[~split.crowd], minlength=classes)


def class_weights(split: Split, classes: int, power: float) -> NDArray[np.float64]:
    """Weights that fall with a class's number of objects, and are one on average over the objects."""
    counts = class_counts(split, classes)
    weights = counts.clip(RAREST_SHARE * counts.max()) ** -power
    return np.asarray(weights / np.average(weights, weights=counts))
