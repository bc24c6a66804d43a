"""Classification losses, unreduced, and the counts that they are divided by."""

import math

import torch
from torch import Tensor, distributed
from torch.nn import functional

RARE_LOGIT = -math.log(99)  # a bias that starts every score at 0.01


def normalizer(count: Tensor) -> Tensor:
    """A count of at least one, shared between processes so that together they act as one larger batch."""
    count = count.detach().float()
    if not (distributed.is_available() and distributed.is_initialized()):
        return count.clamp(min=1)
    count = count.clone()
    distributed.all_reduce(count)
    return count.clamp(min=1) / distributed.get_world_size()


def one_class_each(labels: Tensor, values: Tensor, classes: int) -> Tensor:
    """Spread [...] values over [..., classes]: each at its label, zero elsewhere."""
    return torch.zeros(*labels.shape, classes, device=labels.device).scatter_(-1, labels[..., None], values[..., None])


def focal_loss(logits: Tensor, labels: Tensor, positive: Tensor) -> Tensor:
    """Focal loss (alpha 0.25, gamma 2) of [..., classes] logits, summed over classes.

    Every logit is first scored as background, and each positive's own class is then corrected, so that no one-hot
    target the size of the logits is built.
    """

    def missed(logits: Tensor) -> Tensor:
        return logits.sigmoid().square() * functional.softplus(logits)

    own = logits.gather(-1, labels[..., None])[..., 0]
    return 0.75 * missed(logits).sum(-1) + (0.25 * missed(-own) - 0.75 * missed(own)) * positive
