"""The feature pyramid network (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from tightbox.nn.layers import ConvBlock

Extra = Literal["backbone", "pyramid", "subsample"]


class FeaturePyramid(nn.Module):
    """One level for each backbone map, then coarser ones.

    With `extra` "subsample" there is one more, which takes every other cell of the last. Otherwise there are two,
    by strided convolutions from the last map of the backbone or of the pyramid.
    """

    def __init__(self, channels: Sequence[int], width: int, extra: Extra, norm: bool, relu: bool = False) -> None:
        super().__init__()
        self.extra, self.relu = extra, relu

        def block(inputs: int, kernel: int, stride: int = 1) -> ConvBlock:
            conv = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=not norm)
            nn.init.xavier_uniform_(conv.weight)
            if conv.bias is not None:
                nn.init.zeros_(conv.bias)
            return ConvBlock(conv, norm, activate=False)

        self.laterals = nn.ModuleList(block(count, 1) for count in channels)
        self.outputs = nn.ModuleList(block(width, 3) for _ in channels)
        if extra != "subsample":
            self.outputs.extend([block(channels[-1] if extra == "backbone" else width, 3, 2), block(width, 3, 2)])

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            merged[index] = merged[index] + functional.interpolate(merged[index + 1], size=merged[index].shape[-2:])
        levels = [self.outputs[index](level) for index, level in enumerate(merged)]
        if self.extra == "subsample":
            return [*levels, levels[-1][:, :, ::2, ::2]]
        sixth = self.outputs[-2](maps[-1] if self.extra == "backbone" else levels[-1])
        return [*levels, sixth, self.outputs[-1](sixth.relu() if self.relu else sixth)]
