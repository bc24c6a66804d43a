"""The feature pyramid of the `tight` models."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def spatial_conv(width: int, separable: bool, stride: int = 1, bias: bool = False) -> list[nn.Module]:
    """A 3x3 convolution, whole or as a depthwise filter and a mixing of channels."""
    mixing = nn.Conv2d(width, width, 1, bias=bias) if separable else nn.Conv2d(width, width, 3, stride, 1, bias=bias)
    nn.init.kaiming_normal_(mixing.weight, nonlinearity="linear")
    if not separable:
        return [mixing]
    depthwise = nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False)
    nn.init.kaiming_normal_(depthwise.weight, nonlinearity="linear")
    return [depthwise, mixing]


class NarrowPyramid(nn.Module):
    """A top-down pass, then a bottom-up one, each level built from the finished level before it.

    Coarse levels have few cells, so they get most of the depth.
    """

    def __init__(self, channels: Sequence[int], width: int, depth: int, separable: bool) -> None:
        super().__init__()

        def layer(level: int, stride: int = 1) -> nn.Sequential:
            return nn.Sequential(*spatial_conv(width, separable and level == 0, stride), nn.BatchNorm2d(width))

        def block(level: int, count: int) -> nn.ModuleList:
            return nn.ModuleList(layer(level) for _ in range(count))

        levels = range(len(channels))
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width)) for count in channels
        )
        self.downward = nn.ModuleList(block(level, depth + (level > 0)) for level in levels)
        self.shrinks = nn.ModuleList(layer(level, stride=2) for level in levels[1:])
        self.upward = nn.ModuleList(block(level, depth) for level in levels[1:])

    def top_down(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """The first pass, after which the finest level is finished."""
        levels = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(levels))):
            if index + 1 < len(levels):
                levels[index] = levels[index] + functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = _residual(self.downward[index], levels[index])
        return levels

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels = self.top_down(maps)
        for index, (shrink, block) in enumerate(zip(self.shrinks, self.upward, strict=True), start=1):
            levels[index] = _residual(block, levels[index] + shrink(levels[index - 1]))
        return levels


def _residual(block: nn.Module, features: Tensor) -> Tensor:
    for layer in block.children():
        features = (layer(features) + features).relu_()
    return features
