"""Boundary localization with bucketing, and its confidence (SABL 3.2 and 3.3)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tightbox.nn.boxes import centers, extents
from tightbox.nn.localizers import Located


class BucketTargets(NamedTuple):
    """Each is [..., 4, count]."""

    labels: Tensor
    label_weights: Tensor
    offsets: Tensor
    offset_weights: Tensor


@dataclass(frozen=True)
class Buckets:
    """Each side is one of `count` buckets, plus an offset from that bucket's centreline.

    The buckets run from the edge of the prior, enlarged by `scale`, inward to its centre. Outputs unflatten to
    [..., 2, 4, count]: logits then offsets, for the sides in xyxy order.
    """

    scale: float
    count: int = 7
    beta: float = 0.1  # where the offset loss turns from square to linear
    top_k: int = 2  # how many of the nearest buckets learn an offset; with 0 a side lies on its centreline
    ignore_neighbor: bool = True
    share_middle: bool = False  # an odd number of buckets across: opposite sides have their innermost in common
    soft: bool = False  # not in the paper: see `decode`

    @property
    def channels(self) -> int:
        return 8 * self.count

    def centerlines(self, priors: Tensor) -> tuple[Tensor, Tensor]:
        """The buckets' [..., 4, count] centrelines, outermost first, and their [..., 4, 1] widths."""
        middle = centers(priors).tile(2)
        reach = (priors - middle) * self.scale
        steps = torch.arange(self.count, device=priors.device) + 0.5
        across = 2 * self.count - self.share_middle
        widths = extents(priors).tile(2).clamp(min=1e-6) * (self.scale / across)
        return middle[..., None] + reach[..., None] * (1 - steps / (across / 2)), widths[..., None]

    def split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """The logits and the offsets, each shaped as the centrelines."""
        return outputs.unflatten(-1, (2, 4, self.count)).unbind(-3)

    def encode(self, priors: Tensor, truth: Tensor) -> BucketTargets:
        lines, widths = self.centerlines(priors)
        offsets = (lines - truth[..., None]) / widths
        nearest = torch.zeros_like(offsets).scatter_(-1, offsets.abs().argmin(-1, keepdim=True), 1.0)
        # The second nearest is hard to tell from the nearest: it is not classified, but it does learn an offset.
        neighbour = (offsets.abs() < 1) * (1 - nearest)
        regressed = torch.maximum(nearest * min(self.top_k, 1), offsets.abs() < self.top_k / 2)
        return BucketTargets(nearest, 1 - neighbour * self.ignore_neighbor, offsets, regressed)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        logits, offsets = self.split(outputs)
        lines, widths = self.centerlines(priors)
        chances, buckets = logits.softmax(-1).topk(2)
        best, second = (lines - offsets * widths if self.top_k else lines).gather(-1, buckets).unbind(-1)
        # The authors' code, unlike the paper, counts an adjacent runner-up toward the confidence.
        adjacent = (buckets[..., 0] - buckets[..., 1]).abs() == 1
        support = chances[..., 1] * adjacent
        confidence = chances[..., 0] + support
        if not self.soft:
            return Located(best, confidence)
        # Both buckets have learnt an offset to the side. And a softmax is sure even where there is no side at all.
        return Located(best + (second - best) * (support / confidence), logits.amax(-1).sigmoid())

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """Sums over each prior's sides and buckets."""
        logits, offsets = self.split(outputs)
        wanted = self.encode(priors, truth)
        bucket = functional.binary_cross_entropy_with_logits(logits, wanted.labels, reduction="none")
        offset = functional.smooth_l1_loss(offsets, wanted.offsets, reduction="none", beta=self.beta)
        return {
            "bucket": (bucket * wanted.label_weights).sum((-2, -1)),
            "offset": (offset * wanted.offset_weights).sum((-2, -1)),
        }
