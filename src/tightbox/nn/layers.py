"""Convolution blocks that the papers' pyramids and heads are made of."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import deform_conv2d

from tightbox.nn.boxes import take
from tightbox.nn.grid import Grid


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    kind = tensor.device.type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()


class DeformableConv(nn.Conv2d):
    """A 3x3 convolution that predicts where each tap reads and how much it counts (Zhu et al., DCNv2)."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, groups: int = 1, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, groups=groups, bias=bias)
        self.conv_offset = nn.Conv2d(inputs, 27, 3, stride, padding=1)
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        offsets, mask = self.conv_offset(features).float().split([18, 9], 1)
        with without_autocast(features):
            return deform_conv2d(features.float(), offsets, self.weight, self.bias, self.stride, 1, mask=mask.sigmoid())


def group_norm(channels: int) -> nn.GroupNorm:
    """32 groups, or fewer where that would leave a group under four channels."""
    return nn.GroupNorm(math.gcd(32, channels // 4), channels)


class ConvBlock(nn.Module):
    def __init__(self, conv: nn.Conv2d, norm: bool, activate: bool = True) -> None:
        super().__init__()
        self.conv = conv
        self.norm = group_norm(conv.out_channels) if norm else nn.Identity()
        self.activation = nn.ReLU(inplace=True) if activate else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(features)))


def initialize(layer: nn.Conv2d | nn.Linear, std: float, bias: float = 0.0) -> None:
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)


def he_initialize(module: nn.Module) -> nn.Module:
    """Start every convolution in `module` so that it keeps the size of its input, as the heads on regions do."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return module


def predictor(inputs: int, outputs: int, bias: float = 0.0, kernel: int = 3) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    initialize(conv, 0.01, bias)
    return conv


def tower(
    inputs: int, width: int, convs: int, norm: bool, keep_bias: bool = False, deformable_last: bool = False
) -> nn.Sequential:
    """3x3 convolutions, each with a ReLU. Before a GroupNorm they have no bias unless `keep_bias`."""
    blocks, bias = nn.Sequential(), keep_bias or not norm
    for index in range(convs):
        channels = width if index else inputs
        if deformable_last and index == convs - 1:
            conv: nn.Conv2d = DeformableConv(channels, width, bias=bias)
        else:
            conv = nn.Conv2d(channels, width, 3, padding=1, bias=bias)
        # The papers' 0.01 at 256 channels, scaled so that a narrow tower passes on as much of its input.
        initialize(conv, 0.16 / math.sqrt(channels))
        blocks.append(ConvBlock(conv, norm))
    return blocks


def convolve_at(conv: nn.Conv2d, features: Tensor, grid: Grid, cells: Tensor) -> Tensor:
    """A 3x3 convolution's [B, Q, outputs] at only [B, Q] cells of a pyramid's [B, N, C] features."""
    window, exists = grid.neighbors(cells)
    patches = take(features, window.flatten(1)) * exists.flatten(1)[..., None]
    weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
    return functional.linear(patches.reshape(cells.shape[0], -1, weight.shape[1]), weight, conv.bias)


def in_float32(layer: nn.Module, features: Tensor) -> Tensor:
    """Run a box predictor outside autocast: half precision would blur a far side by a pixel or two."""
    with without_autocast(features):
        return layer(features.float())
