"""A localizer together with how a detector weighs its losses and uses its confidence."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from tightbox.nn.boxes import clip
from tightbox.nn.localizers import Localizer


@dataclass(frozen=True)
class Localization:
    localizer: Localizer
    weights: Mapping[str, float]
    rescoring: bool = False
    inset: int = 0  # SABL's authors clip boxes one pixel short of the right and bottom edges

    def decode(self, priors: Tensor, outputs: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """The [B, ..., 4] boxes, clipped to their images, and the [B, ...] factors on their scores."""
        boxes, confidence = self.localizer.decode(priors, outputs)
        boxes = clip(boxes.flatten(1, -2), sizes - self.inset).view_as(boxes)
        if self.rescoring and confidence is not None:
            return boxes, confidence.mean(-1)
        return boxes, torch.ones_like(boxes[..., 0])

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor, shares: Tensor) -> dict[str, Tensor]:
        """Weighted scalars, to which each of [B, Q] priors contributes by its share."""
        losses = self.localizer.losses(priors, outputs, truth)
        return {name: (loss * shares).sum() * self.weights[name] for name, loss in losses.items()}
