"""Averaging the boxes that suppression would otherwise throw away."""

from torch import Tensor

from tightbox.nn.boxes import iou, take
from tightbox.nn.detector import Predictions
from tightbox.nn.layers import without_autocast


def vote(found: Predictions, boxes: Tensor, chances: Tensor, overlap: float) -> Predictions:
    """Move each detection to the mean of the [B, Q, 4] boxes that overlap it, weighted by their [B, Q, classes] scores.

    Neighbouring cells err independently, so their mean is much closer than the best-scoring one alone.
    """
    agrees = iou(found.boxes[:, :, None], boxes[:, None]) > overlap
    weights = take(chances.mT, found.labels).square() * agrees
    with without_autocast(boxes):
        means = weights @ boxes / weights.sum(-1, keepdim=True).clamp(min=1e-30)
    return found._replace(boxes=means)
