"""The localizers that SABL's ablations set against its buckets (Table 6)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tightbox.nn.boxes import EPSILON, around, centers, extents
from tightbox.nn.localizers import LARGEST_GROWTH, Located, log_growth
from tightbox.sabl.buckets import Buckets


@dataclass(frozen=True)
class Boundaries:
    """How far each side moves outward, in units of `std` prior sizes."""

    std: float
    beta: float
    channels: int = 4

    def _steps(self, priors: Tensor) -> Tensor:
        sizes = extents(priors).clamp(min=EPSILON) * self.std
        return torch.cat([-sizes, sizes], -1)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        return Located(priors + outputs * self._steps(priors), None)

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        wanted = (truth - priors) / self._steps(priors)
        return {"box": functional.smooth_l1_loss(outputs, wanted, reduction="none", beta=self.beta).sum(-1)}


@dataclass(frozen=True)
class CenterBuckets(Buckets):
    """The centre's x and y each fall in one of 2 * `count` buckets. Two last outputs are the growth, as in R-CNN."""

    std: float = 1.0

    @property
    def channels(self) -> int:
        return 8 * self.count + 2

    def centerlines(self, priors: Tensor) -> tuple[Tensor, Tensor]:
        lines, widths = super().centerlines(priors)
        return torch.cat([lines[..., :2, :], lines[..., 2:, :].flip(-1)], -1), widths[..., :2, :]

    def split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs[..., :-2].unflatten(-1, (2, 2, 2 * self.count)).unbind(-3)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        middle, confidence = super().decode(priors, outputs)
        assert confidence is not None
        growth = (outputs[..., -2:] * self.std).clamp(-LARGEST_GROWTH, LARGEST_GROWTH).exp()
        return Located(around(middle, extents(priors) * growth), confidence.tile(2))

    def losses(self, priors: Tensor, outputs: Tensor, truth: Tensor) -> dict[str, Tensor]:
        wanted = log_growth(priors, truth) / self.std
        size = functional.smooth_l1_loss(outputs[..., -2:], wanted, reduction="none", beta=self.beta).sum(-1)
        return super().losses(priors, outputs, centers(truth)) | {"box": size}
