"""What every detector takes and gives."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tightbox.nn.backbone import Backbone


class Targets(NamedTuple):
    """A batch's objects, padded to G >= 1 an image. Padding rows hold a harmless box and neither flag."""

    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G]
    valid: Tensor  # [B, G], objects to learn from
    crowd: Tensor  # [B, G], regions that are neither object nor background
    seeds: Tensor  # [B], each below 2**32

    def uniform(self, count: int, stream: int = 0) -> Tensor:
        """Draw [B, count] numbers in [0, 1); each `stream` is independent of the others.

        They depend on the image's seed alone, so that sampling is the same in any batch, on any device and
        after a resume.
        """
        state = torch.arange(count, device=self.seeds.device) + stream * 0x01000193
        for multiplier in (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39):
            state = (((state ^ (state >> 15)) + self.seeds[:, None]) & 0xFFFFFFFF) * multiplier & 0xFFFFFFFF
        return (state >> 8).float() / 2**24


class Predictions(NamedTuple):
    """Detections in canvas pixels, best first. Padding rows have score 0."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D]
    labels: Tensor  # [B, D]


class Detector(nn.Module):
    """Images are uint8 RGB [B, H, W, 3], padded at the right and bottom; `sizes` [B, 2] are their own (h, w)."""

    backbone: Backbone

    def forward(self, images: Tensor, sizes: Tensor, threshold: float = 0.0) -> Predictions:
        """Detect. Work on boxes that cannot reach `threshold` may be skipped."""
        raise NotImplementedError

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Named, weighted scalars whose sum is to be minimized."""
        raise NotImplementedError

    def class_parameters(self) -> list[str]:
        """The state dict's names whose shapes depend on the classes."""
        raise NotImplementedError


class Normalize(nn.Module):
    """Turn a uint8 batch into channels-last [B, 3, H, W] floats that are zero on the padding."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], bgr: bool = False) -> None:
        super().__init__()
        self.bgr = bgr
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, images: Tensor, sizes: Tensor) -> Tensor:
        _, height, width, _ = images.shape
        rows = torch.arange(height, device=images.device) < sizes[:, :1]
        columns = torch.arange(width, device=images.device) < sizes[:, 1:]
        # Whole rows at a time: broadcasting over three channels is several times slower on a CPU.
        scale = (columns[..., None] / self.std).flatten(1)[:, None]
        pixels = (images.flip(-1) if self.bgr else images).flatten(2).float()
        pixels = pixels.sub_(self.mean.tile(width)).mul_(scale).mul_(rows[..., None])
        return pixels.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
