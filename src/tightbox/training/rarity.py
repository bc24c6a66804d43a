"""How much more a rare class counts, since AP weighs all classes alike."""

import numpy as np
from numpy.typing import NDArray

RAREST_SHARE = 1 / 30  # of the commonest class; a handful of objects must not take over a step


def class_weights(counts: NDArray[np.int64], power: float) -> NDArray[np.float64]:
    """Weights that fall with a class's number of objects, and are one on average over the objects."""
    weights = counts.clip(RAREST_SHARE * counts.max()) ** -power
    return np.asarray(weights / np.average(weights, weights=counts))
