"""Faster layers for inference on a CPU. They replace those of a network's private copy, which is never exported."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from tightbox.nn import winograd
from tightbox.nn.folding import Follower
from tightbox.nn.layers import ConvBlock

# The activations that oneDNN applies as it writes a convolution's output, by its names for them.
ACTIVATIONS = {nn.Identity: "none", nn.ReLU: "relu", nn.Hardswish: "hardswish", nn.SiLU: "swish"}
FEW_VALUES = 20_000  # up to here, calling oneDNN costs more than it saves
PACK_AFTER = 8  # inputs of one shape in a row; packing takes many to repay


class _Packed(NamedTuple):
    """oneDNN's operands for inputs of one shape. With any other, packed weights can be a hundred times slower."""

    shape: torch.Size
    layer: tuple[object, ...]
    activation: tuple[object, ...]


def _by_onednn(features: Tensor, shortcut: Tensor | None, packed: _Packed) -> Tensor:
    """Through the operator that torch's own compiler uses."""
    operator = torch.ops.mkldnn._convolution_pointwise
    if shortcut is None:
        return operator.default(features, *packed.layer, *packed.activation)
    return operator.binary(features, shortcut, *packed.layer, "add", 1.0, *packed.activation)


class FusedConv(nn.Conv2d):
    """A convolution and its activation. The weights are put in the form that a kernel reads only once."""

    activation: nn.Module
    _filters: Tensor | None = None
    _packed: _Packed | None = None
    _streak: tuple[torch.Size | None, int] = None, 0  # the last input's shape, and how often in a row it came

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`shortcut` is added before the activation."""
        # First, since the choices below take as long as a small convolution.
        if (packed := self._packed) and packed.shape == features.shape:
            return _by_onednn(features, shortcut, packed)
        if winograd.pays(self, features):
            if self._filters is None:
                self._filters = winograd.transform_filters(self.weight)
            if shortcut is None and type(self.activation) is nn.ReLU:
                return winograd.convolve(features, self._filters, self.bias, relu=True)
            output = winograd.convolve(features, self._filters, self.bias)
        elif features.numel() > FEW_VALUES and _has_onednn():
            return _by_onednn(features, shortcut, self._operands(features.shape))
        else:
            output = super().forward(features)
        return self.activation(output if shortcut is None else output.add_(shortcut))

    def _operands(self, shape: torch.Size) -> _Packed:
        last, count = self._streak
        self._streak = shape, count + 1 if shape == last else 1
        geometry = self.padding, self.stride, self.dilation, self.groups
        after: tuple[object, ...] = ACTIVATIONS[type(self.activation)], [], ""
        if self._streak[1] < PACK_AFTER:
            return _Packed(shape, (self.weight, self.bias, *geometry), after)
        weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, shape)
        packed = self._packed = _Packed(shape, (weight, self.bias, *geometry), after)
        return packed

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_filters": None, "_packed": None}  # oneDNN's tensors cannot be copied


class _FusedBlock(nn.Module):
    """A ResNet block whose last convolution also adds the shortcut."""

    def __init__(self, steps: list[nn.Module], last: nn.Module, downsample: nn.Module | None) -> None:
        super().__init__()
        self.steps, self.last, self.downsample = nn.Sequential(*steps), last, downsample or nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.steps(features), self.downsample(features))


def fuse_layers(network: nn.Module, followers: Iterable[Follower]) -> None:
    """`followers` are the places that folded norms have left."""
    for conv in network.modules():
        is_plain = type(conv) in (nn.Conv2d, winograd.WinogradConv)
        if is_plain and conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            conv.__class__ = FusedConv
            conv.activation = nn.Identity()
    for name, block in list(network.named_modules()):
        if type(block) in (BasicBlock, Bottleneck):
            network.set_submodule(name, _fused_block(block))
    for conv, parent, name in [*followers, *_followers_in_sequences(network)]:
        if _absorb(conv, getattr(parent, name)):
            setattr(parent, name, nn.Identity())


def _absorb(conv: nn.Module, activation: nn.Module) -> bool:
    is_free = isinstance(conv, FusedConv) and type(conv.activation) is nn.Identity
    if is_free and type(activation) in ACTIVATIONS:
        conv.activation = activation
        return True
    return False


def _followers_in_sequences(network: nn.Module) -> Iterator[Follower]:
    for parent in network.modules():
        if type(parent) in (nn.Sequential, ConvBlock):
            working = [(name, layer) for name, layer in parent.named_children() if type(layer) is not nn.Identity]
            for (_, conv), (name, _) in pairwise(working):
                yield Follower(conv, parent, name)


def _fused_block(block: Any) -> nn.Module:
    steps = [block.conv1, block.bn1, block.act1]
    if isinstance(block, Bottleneck):
        steps += [block.conv2, block.bn2, block.act2]
        last, norm, activation = block.conv3, block.bn3, block.act3
    else:
        last, norm, activation = block.conv2, block.bn2, block.act2
    is_plain = block.se is None and type(norm) is nn.Identity and type(activation) is nn.ReLU
    if not (is_plain and _absorb(last, activation)):
        return block
    return _FusedBlock([*steps, block.aa], last, block.downsample)


def _has_onednn() -> bool:
    return winograd.IS_X86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
