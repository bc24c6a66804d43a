"""SABL as a stage of its own: any boxes in, tighter boxes out."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.nn.boxes import around, centers, extents, ordered, widened
from tightbox.nn.localizers import Located
from tightbox.sabl.buckets import Buckets
from tightbox.sabl.side_aware import SideAware

LEAST_SIDE = 8.0  # pixels; the buckets of a thinner box could not reach sides that are a pixel away
FINE_SAMPLES = 2  # across each bin, so that the edge of a large object cannot slip between them


def sample_regions(features: Tensor, stride: int, boxes: Tensor, size: int) -> Tensor:
    """Sample a [B, C, h, w] map at the centres of size x size bins of [B, R, 4] boxes, as [B, C, R * size, size]."""
    _, _, rows, columns = features.shape
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    left, top, right, bottom = boxes[..., None].unbind(-2)
    x = torch.lerp(left, right, steps) * (2 / (columns * stride)) - 1
    y = torch.lerp(top, bottom, steps) * (2 / (rows * stride)) - 1
    points = torch.stack(torch.broadcast_tensors(x[:, :, None, :], y[:, :, :, None]), -1)
    samples = functional.grid_sample(features.float(), points.flatten(1, 2), align_corners=False)
    return samples.contiguous(memory_format=torch.channels_last)


class Refiner(nn.Module):
    """Reads edges from a fine map and meaning from a coarser one. It sees no class, and no box sees another."""

    def __init__(self, channels: tuple[int, int], strides: tuple[int, int], width: int, buckets: Buckets) -> None:
        super().__init__()
        self.strides, self.buckets, self.size = strides, buckets, 2 * buckets.count
        self.fine = nn.Conv2d(channels[0], width, FINE_SAMPLES, stride=FINE_SAMPLES, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.coarse = nn.Conv2d(channels[1], width, 1)
        # Where a bin lies in the box, and what fills the box, tell this object's edges from its neighbours'.
        self.position = nn.Parameter(torch.zeros(1, width, self.size, self.size))
        self.content = nn.Conv2d(width, width, 1)
        self.sides = SideAware(width, convs_1d=2, upsample=1)

    def outputs(self, fine: Tensor, coarse: Tensor, priors: Tensor) -> Tensor:
        """Bucket outputs [B, R, channels] for [B, R, 4] priors."""
        reach = around(centers(priors), extents(priors) * self.buckets.scale)
        regions = self.norm(self.fine(sample_regions(fine, self.strides[0], reach, self.size * FINE_SAMPLES)))
        regions = regions + sample_regions(self.coarse(coarse), self.strides[1], reach, self.size).to(regions.dtype)
        # The regions lay one below the other until they were small, since parting them moves every value.
        regions = regions.unflatten(2, (-1, self.size)).transpose(1, 2).flatten(0, 1)
        core = slice(self.size // 3, self.size - self.size // 3)
        content = self.content(regions[:, :, core, core].mean((2, 3), keepdim=True))
        regions = (regions + content + self.position.to(regions.dtype)).relu_()
        return self.sides(regions).unflatten(0, priors.shape[:2])

    def losses(self, fine: Tensor, coarse: Tensor, boxes: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """The [B, R] losses of refining [B, R, 4] boxes toward their truth."""
        priors = widened(boxes, LEAST_SIDE)
        return self.buckets.losses(priors, self.outputs(fine, coarse, priors), truth)

    def forward(self, fine: Tensor, coarse: Tensor, boxes: Tensor, *, soft: bool = False) -> Located:
        """With `soft`, decode as soft buckets do, whatever this refiner's own are."""
        priors, buckets = widened(boxes, LEAST_SIDE), replace(self.buckets, soft=True) if soft else self.buckets
        sides, confidence = buckets.decode(priors, self.outputs(fine, coarse, priors))
        return Located(ordered(sides), confidence)
