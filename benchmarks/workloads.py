"""Untrained models that have as much post-processing to do as trained ones, for the speed benchmarks."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from tightbox.architectures import TightArchitecture, architecture_for
from tightbox.models.build import build
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec, default_preprocessing
from tightbox.training.batches import Batch, collate
from tightbox.training.recipe import Recipe
from tightbox.training.schedules import paper_recipe
from tightbox.training.sources import Picture

CLASSES, THRESHOLD = 80, 0.05
DENSE_CANDIDATES, REGION_CANDIDATES = 1000, 250  # pairs of prior and class, and proposals, above the threshold
BOXES = np.array([[0.1, 0.1, 0.4, 0.6], [0.5, 0.2, 0.9, 0.9], [0.3, 0.6, 0.4, 0.75], [0.7, 0.05, 0.75, 0.15]])


def untrained(name: str, image: np.ndarray, device: torch.device) -> tuple[Detector, ModelSpec]:
    """A model for 80 classes that takes `image` at its own size, calibrated on it."""
    pixels = replace(default_preprocessing(name), long_side=max(image.shape[:2]), short_side=None)
    ids = tuple(range(CLASSES))
    names, architecture = tuple(map(str, ids)), architecture_for(name)
    spec = ModelSpec(name=name, architecture=architecture, names=names, category_ids=ids, preprocessing=pixels)
    torch.manual_seed(0)
    network = build(spec).to(device).eval()
    images, sizes, _ = training_batch(image, 1).to(device)
    layers = [layer for path, layer in network.named_modules() if path.endswith("classify") and "proposer" not in path]
    calibrate(network, layers, lambda: network(images, sizes, THRESHOLD))
    return network, spec


@torch.no_grad()
def calibrate(network: nn.Module, layers: Sequence[nn.Module], run: Callable[[], object], background: int = -1) -> None:
    """Give the norms real statistics, spread the class logits, and shift them until a fixed number of candidates pass.

    `layers` give the logits. If they have one output more than there are classes, `background` is its place.
    """

    def logits() -> torch.Tensor:
        seen = []
        hooks = [layer.register_forward_hook(lambda _, __, out: seen.append(out.flatten())) for layer in layers]
        run()
        for hook in hooks:
            hook.remove()
        return torch.cat(seen)

    for layer in layers:
        layer.bias.zero_()
    with torch.backends.cudnn.flags(enabled=False):  # its plans for float32 would not be used again
        _settle_norms(network, run)
        found = logits()
    spread = found.std()
    if len(layers[0].bias) == CLASSES + 1:
        spread, rows = spread / 2, (found * 2 / spread).view(len(layers), -1, CLASSES + 1).mean(0)
        classes = (rows - rows[:, background, None]).roll(-background - 1, 1)[:, :-1].exp()
        room = (classes.amax(1) / THRESHOLD - classes.sum(1)).clamp(min=1e-9).log()
        shift = torch.eye(CLASSES + 1, device=found.device)[background] * _kth_largest(room, REGION_CANDIDATES)
    else:
        shift = math.log(THRESHOLD / (1 - THRESHOLD)) - _kth_largest(found / spread, DENSE_CANDIDATES)
    for layer in layers:
        layer.weight /= spread
        layer.bias += shift


def _settle_norms(network: nn.Module, run: Callable[[], object]) -> None:
    norms = {name: norm for name, norm in network.named_modules() if isinstance(norm, nn.BatchNorm2d)}
    for name, norm in norms.items():
        norm.train().momentum = 1.0
        norm.weight.fill_(0.3 if name.endswith("bn3") else 1.0)
    run()
    for norm in norms.values():
        norm.eval().momentum = 0.1


def _kth_largest(values: torch.Tensor, count: int) -> torch.Tensor:
    return values.topk(min(count, len(values))).values[-1]


def training_batch(image: np.ndarray, count: int) -> Batch:
    """Copies of one image with the four boxes that MMDetection is timed on."""
    boxes = (BOXES * np.tile(image.shape[1::-1], 2)).astype(np.float32)
    picture = Picture(image, boxes, np.arange(len(boxes)), np.zeros(len(boxes), bool))
    return collate([picture] * count, range(count), 32)


def still_recipe(spec: ModelSpec) -> Recipe:
    """The model's usual recipe, at a rate that keeps every step's work the same."""
    is_tight = isinstance(spec.architecture, TightArchitecture)
    return replace(Recipe() if is_tight else paper_recipe("coco-1x", spec.architecture, 800, False), rate=1e-7)
