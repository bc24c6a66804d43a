"""What a head's box outputs mean. Localizers have no parameters."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from tightbox.nn.boxes import EPSILON, around, centers, extents, generalized_iou, iou, widened

LARGEST_GROWTH = math.log(62.5)


class Located(NamedTuple):
    boxes: Tensor  # [..., 4], not clipped
    confidence: Tensor | None  # [..., 4], one for each side, where the localizer has any


class Localizer(Protocol):
    """Priors and truth are [..., 4] boxes; outputs are float32 [..., channels]."""

    @property
    def channels(self) -> int: ...

    def decode(self, priors: Tensor, outputs: Tensor) -> Located: ...

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """Named [...] losses, one value a prior."""
        ...


@dataclass(frozen=True)
class SignedDistances:
    """Distances from the prior's centre to the four sides, as the sinh of the outputs, in prior sizes.

    Linear near zero and exponential far from it: one cell can describe a hairline beside it or a page-wide bar.
    """

    channels: int = 4

    def sides(self, priors: Tensor, outputs: Tensor) -> Tensor:
        reach = outputs.clamp(-8, 8).sinh() * extents(priors).tile(2)
        middle = centers(priors)
        return torch.cat([middle - reach[..., :2], middle + reach[..., 2:]], -1)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        # Crossed sides collapse. Swapping them would reward thin boxes for being inside out.
        return Located(widened(self.sides(priors, outputs), 0.1), None)

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        overlap = generalized_iou(self.decode(priors, outputs).boxes, truth)
        # This keeps a slope where a thin box has collapsed or misses its object altogether.
        error = (self.sides(priors, outputs) - truth).abs() / extents(truth).clamp(min=1).tile(2)
        return {"box": 1 - overlap + error.log1p().mean(-1)}


@dataclass(frozen=True)
class Deltas:
    """The centre's shift in prior sizes and the logarithm of the growth, each in units of its `std` (R-CNN)."""

    std: tuple[float, float] = (1.0, 1.0)  # of the shift and of the growth
    beta: float | None = 0.0  # where the loss turns from square to linear; None is a GIoU loss
    channels: int = 4

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        sizes = extents(priors)
        growth = (outputs[..., 2:] * self.std[1]).clamp(-LARGEST_GROWTH, LARGEST_GROWTH).exp()
        return Located(around(centers(priors) + outputs[..., :2] * self.std[0] * sizes, sizes * growth), None)

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        if self.beta is None:
            return {"box": 1 - generalized_iou(self.decode(priors, outputs).boxes, truth)}
        shift = (centers(truth) - centers(priors)) / extents(priors).clamp(min=EPSILON)
        wanted = torch.cat([shift / self.std[0], log_growth(priors, truth) / self.std[1]], -1)
        return {"box": functional.smooth_l1_loss(outputs, wanted, reduction="none", beta=self.beta).sum(-1)}


def log_growth(priors: Tensor, truth: Tensor) -> Tensor:
    return (extents(truth).clamp(min=EPSILON) / extents(priors).clamp(min=EPSILON)).log()


@dataclass(frozen=True)
class Distances:
    """Distances from the prior's centre to the four sides (FCOS).

    The original takes the exponential of the outputs as pixels and learns by -ln IoU. The improved form counts in
    prior sizes and learns by GIoU.
    """

    improved: bool = True
    channels: int = 4

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        reach = outputs.relu() * extents(priors).tile(2) if self.improved else outputs.clamp(max=12).exp()
        middle = centers(priors)
        return Located(torch.cat([middle - reach[..., :2], middle + reach[..., 2:]], -1), None)

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        boxes = self.decode(priors, outputs).boxes
        if self.improved:
            return {"box": 1 - generalized_iou(boxes, truth)}
        return {"box": -iou(boxes, truth).clamp(min=EPSILON).log()}
