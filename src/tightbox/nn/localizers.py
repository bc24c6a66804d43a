"""What a head's box outputs mean. Localizers have no parameters."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from tightbox.nn.boxes import centers, extents, generalized_iou, ordered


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

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        reach = outputs.clamp(-8, 8).sinh() * extents(priors).tile(2)
        middle = centers(priors)
        return Located(ordered(torch.cat([middle - reach[..., :2], middle + reach[..., 2:]], -1)), None)

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        middle = centers(priors)
        reach = torch.cat([middle - truth[..., :2], truth[..., 2:] - middle], -1) / extents(priors).tile(2)
        overlap = generalized_iou(self.decode(priors, outputs).boxes, truth)
        # The second term keeps a slope where a thin box misses its object altogether.
        return {"box": 1 - overlap + (outputs - reach.asinh()).abs().mean(-1) / 2}
