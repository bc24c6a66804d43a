"""From scored candidates to final detections."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import batched_nms

from tightbox.nn.boxes import extents, take
from tightbox.nn.detector import Predictions
from tightbox.nn.tracing import is_tracing, top_marked


def suppress(candidates: Predictions, floor: float, overlap: float, limit: int) -> Predictions:
    """Drop empty boxes and scores up to `floor`, run NMS by class, and keep each image's best `limit`."""
    boxes, scores, labels = candidates
    scores = scores * ((scores > floor) & (extents(boxes).amin(-1) > 0))
    if is_tracing():  # which cannot loop over the images
        scores, rows = top_marked(torch.ops.tightbox.surviving_scores(boxes, scores, labels, overlap, limit))
        return Predictions(take(boxes, rows) * (scores > 0)[..., None], scores, labels.gather(1, rows))
    kept = [_survivors(*image, overlap, limit) for image in zip(boxes, scores, labels, strict=True)]
    fields = ([image[rows] for image, rows in zip(field, kept, strict=True)] for field in candidates)
    return Predictions(*(pad_sequence(field, batch_first=True) for field in fields))


def _survivors(boxes: Tensor, scores: Tensor, labels: Tensor, overlap: float, limit: int) -> Tensor:
    rows = torch.nonzero(scores > 0)[:, 0]
    return rows[batched_nms(boxes[rows], scores[rows], labels[rows], overlap)[:limit]]


def _surviving_scores(boxes: Tensor, scores: Tensor, labels: Tensor, overlap: float, limit: int) -> Tensor:
    """The [B, N] scores, with zero for the suppressed. As an operator, it is one node for an exporter to translate."""
    surviving = torch.zeros_like(scores)
    for image in range(len(scores)):
        rows = _survivors(boxes[image], scores[image], labels[image], overlap, limit)
        surviving[image, rows] = scores[image, rows]
    return surviving


torch.library.define(
    "tightbox::surviving_scores", "(Tensor boxes, Tensor scores, Tensor labels, float overlap, int limit) -> Tensor"
)
torch.library.impl("tightbox::surviving_scores", "default", _surviving_scores)
