"""From scored candidates to final detections."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import batched_nms

from tightbox.nn.boxes import extents
from tightbox.nn.detector import Predictions


def suppress(candidates: Predictions, floor: float, overlap: float, limit: int) -> Predictions:
    """Drop empty boxes and scores up to `floor`, run NMS by class, and keep each image's best `limit`."""

    def survivors(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = torch.nonzero((scores > floor) & (extents(boxes) > 0).all(-1))[:, 0]
        rows = rows[batched_nms(boxes[rows], scores[rows], labels[rows], overlap)[:limit]]
        return boxes[rows], scores[rows], labels[rows]

    kept = [survivors(*image) for image in zip(*candidates, strict=True)]
    return Predictions(*(pad_sequence(list(field), batch_first=True) for field in zip(*kept, strict=True)))
