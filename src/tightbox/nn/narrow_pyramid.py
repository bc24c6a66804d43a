"""The feature pyramid of the `tight` models."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class NarrowPyramid(nn.Module):
    """A top-down pass, then a bottom-up one, each level built from the finished level before it.

    Coarse levels have few cells, so they get most of the depth.
    """

    def __init__(self, channels: Sequence[int], width: int, depth: int, bottom_up: bool = True) -> None:
        super().__init__()

        def block(count: int) -> nn.ModuleList:
            return nn.ModuleList(conv_norm(width, width, 3) for _ in range(count))

        self.laterals = nn.ModuleList(conv_norm(count, width, 1) for count in channels)
        self.downward = nn.ModuleList(block(depth + (level > 0)) for level in range(len(channels)))
        self.shrinks = nn.ModuleList(conv_norm(width, width, 3, stride=2) for _ in channels[1:] if bottom_up)
        self.upward = nn.ModuleList(block(depth) for _ in channels[1:] if bottom_up)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(levels))):
            if index + 1 < len(levels):
                levels[index] = levels[index] + functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = _residual(self.downward[index], levels[index])
        for index, (shrink, block) in enumerate(zip(self.shrinks, self.upward, strict=True), start=1):
            levels[index] = _residual(block, levels[index] + shrink(levels[index - 1]))
        return levels


def _residual(block: nn.Module, features: Tensor) -> Tensor:
    for layer in block.children():
        features = (layer(features) + features).relu_()
    return features
