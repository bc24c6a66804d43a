"""Placing a side to a fraction of a pixel, where the original pixels show a clean edge close to it.

The network is exact to about a hundredth of the box, which on a large image is many pixels.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

LEAST_STEP = 12  # grey levels from one pixel to the next
CALM = 0.25  # of an edge's step, the most that the pixels outside it may show
LEAST_CALM_RUN = 4
BLUR = 2  # pixels by which an edge may spread to either side
SMOOTHINGS = (1, 5, 15)  # pixels along the side. Less keeps a pointed tip, more finds an edge in noise


def nearest_edge(image: NDArray[np.uint8], box: list[float], side: int, reaches: list[float]) -> float | None:
    """Where the object begins, within the (x, y) `reaches` of one side of an xyxy box. None if that is not plain."""
    axis, position = side % 2, box[side]
    reach, overhang = reaches[axis], reaches[1 - axis]
    calm_run = max(LEAST_CALM_RUN, round(reach / 3))
    half = int(reach) + calm_run + BLUR + 2
    inward = 1 if side < 2 else -1
    outermost = round(position) - inward * half
    # Beyond the image's border its last pixel repeats. That is calm, but some of the calm must be real.
    inset = LEAST_CALM_RUN + BLUR
    low, high = max(position - reach, inset), min(position + reach, image.shape[1 - axis] - inset)
    across = (outermost + inward * np.arange(2 * half) - (side >= 2)).clip(0, image.shape[1 - axis] - 1)
    along = slice(max(int(box[1 - axis] - overhang), 0), int(box[3 - axis] + overhang) + 1)
    strip = image[across, along].swapaxes(0, 1) if axis else image[along, across]
    pixels = np.ascontiguousarray(strip, np.float32)
    steps = pixels[:, 1:] - pixels[:, :-1]
    for smoothing in SMOOTHINGS:
        depths = _clean_edges(np.asarray(cv2.blur(steps, (1, smoothing))), calm_run)
        if found := [edge for depth in depths if low <= (edge := outermost + inward * depth) <= high]:
            return min(found, key=lambda edge: abs(edge - position))
    return None


def _clean_edges(steps: NDArray[np.float32], calm_run: int) -> list[float]:
    """How deep in a strip each edge lies that has only calm pixels before it, along the strip's whole length.

    `steps` [length, depth, 3] are the differences between neighbours, from the outside inward. Taking the largest
    step at each depth finds a straight side, the crest of a curve and a tip alike.
    """
    sizes = np.abs(steps)
    profile = sizes.max(0).max(1)
    lead = calm_run + BLUR
    ahead = sliding_window_view(profile[lead:], 2 * BLUR).max(1)
    behind = sliding_window_view(profile, calm_run).max(1)[: len(ahead)]
    begins = (ahead >= LEAST_STEP) & (behind <= CALM * ahead) & (profile[lead : lead + len(ahead)] >= ahead / 2)
    begins[1:] &= ~begins[:-1]
    depths = []
    for depth in (np.flatnonzero(begins) + lead).tolist():
        row, channel = np.unravel_index(sizes[:, depth].argmax(), (len(steps), 3))
        rise = steps[row, depth - BLUR : depth + BLUR + 2, channel] * np.sign(steps[row, depth, channel])
        if rise[-1] <= CALM * rise.max():  # otherwise the edge is too soft to have one place
            # The centre of a step is where a pixel's coverage, or a lens's blur, is at half.
            weights = (rise - behind[depth - lead] / 2).clip(0)
            depths.append(depth + 1 + float(weights @ np.arange(-BLUR, BLUR + 2) / weights.sum()))
    return depths
