"""The region proposal network (Ren et al., Faster R-CNN)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.nn.boxes import clip, extents, take
from tightbox.nn.detector import Predictions, Targets
from tightbox.nn.grid import flatten_levels, grid_of
from tightbox.nn.layers import convolve_at, in_float32, initialize, predictor
from tightbox.nn.localizers import Deltas
from tightbox.nn.losses import normalizer
from tightbox.nn.priors import PROPOSAL_ANCHORS
from tightbox.nn.rules import MaxIoUMatcher
from tightbox.nn.selection import sample
from tightbox.nn.suppression import suppress
from tightbox.nn.tracing import at_most

STRIDES = (4, 8, 16, 32, 64)
MATCHER = MaxIoUMatcher(0.7, 0.3, rescue=0.3)
SAMPLES = 256
NMS_IOU = 0.7


class Regions(NamedTuple):
    boxes: Tensor  # [B, R, 4]
    rank: Tensor  # [B, R], each one's place among the proposals; infinite for padding and for injected truth

    @property
    def proposed(self) -> Tensor:
        return self.rank.isfinite()

    def at(self, rows: Tensor) -> "Regions":
        return Regions(take(self.boxes, rows), self.rank.gather(1, rows))


def real_regions(boxes: Tensor, rank: Tensor) -> Regions:
    """Turn empty boxes into padding, and give all padding a box that is safe to divide by."""
    real = rank.isfinite() & (extents(boxes) > 0).all(-1)
    harmless = (torch.arange(4, device=boxes.device) // 2).float()
    return Regions(torch.where(real[..., None], boxes, harmless), rank.masked_fill(~real, torch.inf))


class ProposalHead(nn.Module):
    def __init__(self, width: int, localizer: Deltas, inside_only: bool) -> None:
        """With `inside_only`, anchors that cross their image's border are left out of training."""
        super().__init__()
        self.localizer, self.inside_only = localizer, inside_only
        self.conv = predictor(width, width)
        self.classify = nn.Linear(width, PROPOSAL_ANCHORS.per_cell)
        self.locate = nn.Linear(width, 4 * PROPOSAL_ANCHORS.per_cell)
        initialize(self.classify, 0.01)
        initialize(self.locate, 0.01)

    def _deltas(self, hidden: Tensor, rows: Tensor) -> Tensor:
        """The [B, Q, 4] deltas of the anchors `rows`, from the [B, Q, C] features of their cells."""
        which = (rows % PROPOSAL_ANCHORS.per_cell)[..., None] * 4 + torch.arange(4, device=rows.device)
        return in_float32(self.locate, hidden).gather(-1, which)

    @torch.no_grad()
    def forward(self, levels: Sequence[Tensor], sizes: Tensor, per_level: int, count: int) -> Regions:
        """Exactly `count` regions an image, best first."""
        grid = grid_of(levels, STRIDES)
        usable = PROPOSAL_ANCHORS.usable(grid, sizes)
        best, start = [], 0
        for index, level in enumerate(levels):
            hidden = self.conv(level).relu_().permute(0, 2, 3, 1).flatten(1, 2)
            logits = in_float32(self.classify, hidden).flatten(1)
            end = start + logits.shape[1]
            logits, rows = logits.masked_fill(~usable[:, start:end], -torch.inf).topk(at_most(per_level, end - start))
            deltas = self._deltas(take(hidden, rows // PROPOSAL_ANCHORS.per_cell), rows)
            best.append((logits.sigmoid(), rows + start, deltas, torch.full_like(rows, index)))
            start = end
        scores, rows, deltas, sources = (torch.cat(field, 1) for field in zip(*best, strict=True))
        boxes = clip(self.localizer.decode(PROPOSAL_ANCHORS(grid)[rows], deltas).boxes, sizes)
        boxes = suppress(Predictions(boxes, scores, sources), 0.0, NMS_IOU, count).boxes
        rank = torch.arange(count, device=boxes.device).float().expand(boxes.shape[0], -1)
        return real_regions(functional.pad(boxes, (0, 0, 0, count - boxes.shape[1])), rank)

    def losses(self, levels: Sequence[Tensor], sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        grid = grid_of(levels, STRIDES)
        anchors, usable = PROPOSAL_ANCHORS(grid), PROPOSAL_ANCHORS.usable(grid, sizes)
        if self.inside_only:
            usable = usable & (anchors[:, :2] >= 0).all(-1) & (anchors[:, 2:] < sizes.flip(-1)[:, None]).all(-1)
        matches = MATCHER(grid, anchors, usable, targets)
        rows, matches = sample(matches, targets.uniform(len(anchors)), SAMPLES, SAMPLES // 2)
        # Only the sampled anchors have a loss, so the convolution is redone, with its gradient, on their windows alone.
        hidden = convolve_at(self.conv, flatten_levels(levels), grid, rows // PROPOSAL_ANCHORS.per_cell).relu_()

        logits = in_float32(self.classify, hidden).gather(-1, rows[..., None] % PROPOSAL_ANCHORS.per_cell)[..., 0]
        entropy = functional.binary_cross_entropy_with_logits(logits, matches.quality, reduction="none")
        box = self.localizer.losses(anchors[rows], self._deltas(hidden, rows), take(targets.boxes, matches.objects))
        count = normalizer((~matches.ignored).sum())
        return {
            "proposal_class": (entropy * ~matches.ignored).sum() / count,
            "proposal_box": (box["box"] * matches.positive).sum() / count,
        }
