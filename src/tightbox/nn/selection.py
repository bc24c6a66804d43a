"""Narrowing a batch to the rows that matter, so that costly work is done only there."""

import torch
from torch import Tensor

from tightbox.nn.boxes import take
from tightbox.nn.matchers import Matches
from tightbox.nn.tracing import at_most, is_tracing, top_marked


def counting_is_free(tensor: Tensor) -> bool:
    """Whether Python may read a count from values: that would stall a GPU, and fix an export to its example."""
    return tensor.device.type == "cpu" and not (torch.compiler.is_compiling() or is_tracing())


def marked_rows(mask: Tensor, most: int | None = None) -> Tensor:
    """Indices [B, Q >= 1] that cover the rows marked in a [B, N] mask, of which an image has at most `most`.

    Unmarked rows fill the rest. On a CPU and in an export, Q is as small as it can be; elsewhere it is `most`.
    """
    if is_tracing():
        return top_marked(mask.float())[1]
    images, rows = mask.shape
    count = rows if most is None else min(most, rows)
    if counting_is_free(mask):
        count = max(1, int(mask.sum(1).max()))
    if count == rows:
        return torch.arange(rows, device=mask.device).expand(images, -1)
    return mask.float().topk(count).indices


def best_pairs(logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The highest of [B, N, classes] logits, with their rows and classes, each [B, count] or shorter."""
    classes = logits.shape[-1]
    # The best pairs lie in the rows with the best maxima, which spares sorting millions of logits.
    rows = logits.amax(-1).topk(at_most(count, logits.shape[1])).indices
    values, pairs = take(logits, rows).flatten(1).topk(at_most(count, rows.shape[1] * classes))
    return values, rows.gather(1, pairs // classes), pairs % classes


def sample(matches: Matches, luck: Tensor, count: int, positives: int) -> tuple[Tensor, Matches]:
    """Draw [B, count] priors, luckiest first: up to `positives` positive ones, then background.

    Returns their indices and matches. Where an image runs out of priors, the rest are marked as ignored.
    """
    priors = matches.positive.shape[1]
    lucky = luck.masked_fill(~matches.positive, -1).topk(min(positives, priors)).indices
    chosen = torch.zeros_like(matches.positive).scatter_(1, lucky, True) & matches.positive
    background = ~(matches.positive | matches.ignored)
    priority, rows = torch.where(chosen, luck + 2, torch.where(background, luck, -1)).topk(min(count, priors))
    positive = priority >= 2
    return rows, Matches(matches.objects.gather(1, rows), positive, priority < 0, positive.float())
