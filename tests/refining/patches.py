"""A backend that tightens boxes onto bright patches without a network."""

import cv2
import numpy as np
from inference.rectangles import make_spec

from tightbox.inference import Model


class PatchRefiner:
    """Gives the extent of the bright patch under a box's centre, in whole canvas pixels, and is unsure without one."""

    def __init__(self, confidence=(0.9, 0.9, 0.9, 0.9), error=0.0):
        self.confidence, self.error = confidence, error
        self.canvases = []

    def refine(self, images, sizes, boxes):
        assert (images.dtype, boxes.dtype, len(images)) == (np.uint8, np.float32, 1)
        self.canvases.append(images[0])
        _, patches, stats, _ = cv2.connectedComponentsWithStats((images[0].max(2) > 127).astype(np.uint8))
        x, y = np.minimum((boxes[0, :, :2] + boxes[0, :, 2:]) / 2, sizes[0, ::-1] - 1).astype(int).T
        under = patches[y, x]
        extents = np.hstack([stats[under, :2], stats[under, :2] + stats[under, 2:4]]) + self.error
        found = np.where(under[:, None], extents, boxes[0] + 3)
        confidence = np.where(under[:, None], self.confidence, 0.3)
        return found[None].astype(np.float32), confidence[None].astype(np.float32)


def patch_model(size=200, confidence=(0.9, 0.9, 0.9, 0.9), error=0.0, **fields):
    return Model(PatchRefiner(confidence, error), make_spec(size, **fields))
