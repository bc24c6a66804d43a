"""Merge BatchNorm into the convolution before it, which saves a pass over every feature map."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from tightbox.nn.backbone import Backbone
from tightbox.nn.winograd import WinogradConv


class Follower(NamedTuple):
    """The layer called `name` in `parent` is all that reads the output of `conv`."""

    conv: nn.Module
    parent: nn.Module
    name: str


class _FoldingConv(WinogradConv):
    """Applies its norm through its own weights whenever that norm uses fixed statistics."""

    partner: tuple[nn.BatchNorm2d]  # in a tuple, so that it is not registered a second time

    def forward(self, features: Tensor) -> Tensor:
        (norm,) = self.partner
        return super().forward(features) if norm.training else self._conv_forward(features, *_folded(self, norm))


class _FoldedNorm(BatchNormAct2d):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) if self.training else self.act(features)


def fold_norms_in_training(network: nn.Module) -> None:
    """Fold on every pass, so that the weights, their gradients and the state dict stay as they were."""
    for _, _, conv, norm in list(_pairs(network)):
        conv.__class__ = _FoldingConv
        conv.partner = (norm,)  # type: ignore[assignment]
        norm.act, norm.drop = _activation(norm), nn.Identity()
        norm.__class__ = _FoldedNorm


@torch.no_grad()
def fold_norms_for_good(network: nn.Module) -> list[Follower]:
    """Fold once, for inference, and say where the norms were. The network can no longer be trained or saved."""
    pairs = list(_pairs(network))
    for parent, name, conv, norm in pairs:
        conv.weight, conv.bias = (nn.Parameter(tensor, requires_grad=False) for tensor in _folded(conv, norm))
        conv.__class__ = nn.Conv2d
        setattr(parent, name, _activation(norm))
    return [Follower(conv, parent, name) for parent, name, conv, _ in pairs]


def _folded(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return conv.weight * scale[:, None, None, None], torch.addcmul(norm.bias, mean, scale, value=-1)


def _activation(norm: nn.BatchNorm2d) -> nn.Module:
    return norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()


def _pairs(network: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Conv2d, nn.BatchNorm2d]]:
    """Yield each norm that follows a plain convolution in the same parent, with that parent and its name there."""
    misleading = {norm for part in network.modules() if isinstance(part, Backbone) for norm in _fed_otherwise(part)}
    for parent in network.modules():
        for (_, conv), (name, norm) in pairwise(parent.named_children()):
            is_plain = type(conv) in (nn.Conv2d, WinogradConv, _FoldingConv)
            if is_plain and type(norm) in (nn.BatchNorm2d, BatchNormAct2d, _FoldedNorm):
                assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
                if norm.affine and norm.track_running_stats and norm not in misleading:
                    yield parent, name, conv, norm


@torch.no_grad()
def _fed_otherwise(backbone: Backbone) -> set[nn.Module]:
    """Norms whose input is not the output of the layer declared before them, as in pre-activation networks."""
    before = {second: first for parent in backbone.modules() for first, second in pairwise(parent.children())}
    outputs: dict[nn.Module, Tensor] = {}
    confirmed: set[nn.Module] = set()

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        outputs[layer] = output
        if layer in before and outputs.get(before[layer]) is inputs[0]:
            confirmed.add(layer)

    layers: list[nn.Module] = [layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    modes = {layer: layer.training for layer in backbone.modules()}
    backbone.eval()(backbone.probe())
    for layer, mode in modes.items():
        layer.training = mode
    for hook in hooks:
        hook.remove()
    return set(layers) - confirmed
