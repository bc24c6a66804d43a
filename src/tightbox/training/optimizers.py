"""Optimizers, and the schedule on which weights learn."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from tightbox.nn.detector import Detector
from tightbox.training.recipe import Recipe

REFERENCE_BATCH = 16
REFERENCE_WEIGHTS = 4_000_000
SHORT_RUN_STEPS = 1000
HURRIED_RUN_STEPS = 3000
LARGEST_MUON_SIDE = 512  # orthogonalizing costs the square of a matrix's shorter side


class Muon(Optimizer):
    """Momentum whose every matrix is orthogonalized (Jordan et al., 2024), scaled to take AdamW's rates.

    torch's own takes no convolutions and computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": 0.9, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            gradients = [weight.grad for weight in weights]
            for weight in weights:
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            ahead = torch._foreach_lerp(gradients, momenta, group["momentum"])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            alike = defaultdict(list)
            for weight, direction in zip(weights, ahead, strict=True):
                alike[weight.shape].append((weight, direction))
            for shape, pairs in alike.items():
                matrices = torch.stack([direction for _, direction in pairs]).flatten(2)
                updates = _orthogonalize(matrices).reshape(-1, *shape).to(matrices.dtype)
                size = 0.2 * max(matrices.shape[1:]) ** 0.5  # gives the typical size of an AdamW update
                torch._foreach_add_([weight for weight, _ in pairs], list(updates), alpha=-group["lr"] * size)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of [M, rows, columns] matrices toward one by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices


def build_optimizers(network: Detector, recipe: Recipe, batch: int) -> list[Optimizer]:
    """Optimizers for the trainable weights; each group's `peak` is its rate before the schedule."""
    peak = recipe.rate * batch / REFERENCE_BATCH
    if recipe.optimizer != "sgd":
        # These optimizers move every weight by about the rate, which disturbs a wide network more.
        smallness = min(1.0, REFERENCE_WEIGHTS / sum(weight.numel() for weight in network.parameters()))
        peak = recipe.rate * (batch / REFERENCE_BATCH * smallness) ** 0.5
    in_backbone = set(network.backbone.parameters())
    matrices = _hidden_matrices(network) - in_backbone if recipe.optimizer == "muon" else set()
    members = defaultdict(list)
    by_class = set(network.class_parameters())
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            share = recipe.backbone_rate if weight in in_backbone else recipe.class_rate if name in by_class else 1
            rate = peak * share
            decay = recipe.weight_decay if weight.ndim > 1 or recipe.optimizer == "sgd" else 0.0
            members[weight in matrices, rate, decay].append(weight)

    def groups(orthogonal: bool) -> list[dict[str, Any]]:
        return [
            {"params": weights, "peak": rate, "weight_decay": decay}
            for (is_matrix, rate, decay), weights in members.items()
            if is_matrix == orthogonal
        ]

    if recipe.optimizer == "sgd":
        return [SGD(groups(False), momentum=0.9, foreach=True)]
    adam = AdamW(groups(False), betas=(0.9, 0.99), fused=True)
    return [adam, Muon(groups(True))] if groups(True) else [adam]


def _hidden_matrices(network: Detector) -> set[Tensor]:
    """Weights that mix channels into channels. Predictors and depthwise filters are left to AdamW."""
    by_class = set(network.class_parameters())
    return {
        layer.weight
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
        and f"{name}.weight" not in by_class
        and min(layer.weight.shape[:2]) >= 16
        and min(len(layer.weight), layer.weight[0].numel()) <= LARGEST_MUON_SIDE
    }


def rate_factor(recipe: Recipe, step: int, progress: float) -> float:
    """The share of the peak rate to use at `step`, which lies `progress` of the way through the run."""
    warmed = min(1.0, 0.001 + 0.999 * max(step / recipe.warmup_steps, progress * 10)) if recipe.warmup_steps else 1.0
    if recipe.drops:
        return warmed * 0.1 ** sum(progress >= drop for drop in recipe.drops)
    # The high rate that suits a short run is too restless for a long one.
    patience = min(1.0, (SHORT_RUN_STEPS * progress / step) ** 0.25) if step and progress else 1.0
    return warmed * patience * max(0.01, min(1.0, (1 - progress) / 0.7))


def bvr_rests(recipe: Recipe, step: int, progress: float) -> bool:
    """BVR takes an eighth of a step's time, and in a short run learns enough in its last part."""
    return progress < recipe.bvr_rest and step < HURRIED_RUN_STEPS * progress
