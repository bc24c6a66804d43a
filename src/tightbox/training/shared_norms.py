"""BatchNorm whose statistics span the processes. torch's own runs on GPUs alone, and replaces the layers."""

from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, distributed, nn


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)


def live_norms(network: nn.Module) -> list[nn.BatchNorm2d]:
    """Those that normalize by the batch, and keep statistics of it."""
    norms = (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d))
    return [norm for norm in norms if norm.training and norm.track_running_stats]


def share_norms(network: nn.Module) -> None:
    """Only `forward` changes, so that the layers can still be folded and saved."""
    for norm in live_norms(network):
        norm.forward = partial(_forward, norm)  # type: ignore[method-assign]


def _forward(norm: nn.BatchNorm2d, features: Tensor) -> Tensor:
    if not norm.training:
        return type(norm).forward(norm, features)
    exact = features.to(torch.promote_types(features.dtype, torch.float32))
    mean, variance = _statistics(norm, exact)
    scale = (variance + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    shift = (norm.bias if norm.affine else 0) - mean * scale
    normalized = torch.addcmul(shift[:, None, None], exact, scale[:, None, None]).to(features.dtype)
    return norm.act(norm.drop(normalized)) if isinstance(norm, BatchNormAct2d) else normalized


def _statistics(norm: nn.BatchNorm2d, features: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance over every process's batch. The running ones follow them."""
    variance, mean = (moment.double() for moment in torch.var_mean(features, (0, 2, 3), correction=0))
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * features[:, 0].numel()
    count, total, squares = _SumOverProcesses.apply(sums)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    with torch.no_grad():
        norm.num_batches_tracked += 1
        momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.to(features.dtype), momentum)
        norm.running_var.lerp_((variance * count / (count - 1)).to(features.dtype), momentum)
    return mean.to(features.dtype), variance.to(features.dtype)
