"""What a runtime must offer to serve a model."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Backend(Protocol):
    def run(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], threshold: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
        """Detect in RGB canvases [B, H, W, 3], zero-padded at the right and bottom from `sizes` [B, 2] (h, w).

        Returns xyxy boxes [B, D, 4] in canvas pixels, scores [B, D] and labels [B, D], best first. Padding rows
        have score 0. Boxes that score below `threshold` may be left out, to save work.
        """
        ...

    def refine(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], boxes: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Apply SABL's stage once to [B, R, 4] boxes on such canvases. Only `tight` models that have it are asked.

        Returns the boxes, not clipped, and a confidence [B, R, 4] for each side.
        """
        ...
