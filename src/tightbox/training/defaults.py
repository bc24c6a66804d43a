"""The settings that are chosen from the dataset and the machine when the user gives none."""

import logging
import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace

from tightbox.architectures import Architecture, TightArchitecture
from tightbox.datasets import Split
from tightbox.spec import DEFAULT_THRESHOLD, ModelSpec
from tightbox.training.recipe import Recipe

logger = logging.getLogger(__name__)

SIZES = (384, 512, 640)
COMFORTABLE_SIDE = 16  # pixels; two cells of the finest level
CANDIDATES_PER_OBJECT = 12
TIGHT_RECIPE = Recipe(
    rate=8e-3, backbone_rate=0.3, mosaic=0.6, sharpness=0.3, rare_weight=0.6, least_visible=0.4, growth=0.4
)


def default_recipe(architecture: Architecture, from_nothing: bool, from_detector: bool) -> Recipe:
    is_tight = isinstance(architecture, TightArchitecture)
    recipe = TIGHT_RECIPE if is_tight else Recipe()
    if from_nothing:
        return replace(recipe, frozen_stride=0, frozen_norms="none", frozen_depthwise=False, backbone_rate=1.0)
    if not from_detector:
        return recipe
    # Statistics from a few packed crops are noisier than a trained detector's own.
    recipe = replace(recipe, frozen_norms="all")
    # Its early layers serve as they are, while its class predictor has all of its work to do.
    return replace(recipe, frozen_stride=8, class_rate=4.0, bvr_rest=0.8) if is_tight else recipe


def default_size(split: Split) -> int:
    """The smallest long side that leaves nine objects in ten comfortably large, or else the images whole."""
    long_sides = split.sizes.max(1)
    shares = np.sqrt((split.boxes[:, 2:] - split.boxes[:, :2]).prod(1)) / np.repeat(long_sides, split.counts)
    wanted = min(COMFORTABLE_SIDE / np.percentile(shares[~split.crowd], 10), np.median(long_sides))
    return next((size for size in SIZES if size >= wanted), SIZES[-1])


def default_epochs(images: int) -> int:
    """Small datasets need more passes, but fewer steps in all."""
    return max(12, round(600 / math.sqrt(images)))


def default_batch(images: int, device: torch.device) -> int:
    """A CPU is no faster for a large batch, and learns more from many small ones."""
    return 4 if device.type == "cpu" else 16 if images >= 64 else 8


def default_threshold(architecture: Architecture) -> float:
    """For a run whose validation cannot tell. Soft buckets give lower scores."""
    is_soft = isinstance(architecture, TightArchitecture) and architecture.sabl and architecture.soft
    return 0.25 if is_soft else DEFAULT_THRESHOLD


def detection_cap(split: Split, least: int) -> int:
    """Room for twice the objects of the most crowded training image."""
    return max(least, 100 * math.ceil(2 * int(split.counts.max()) / 100))


def mirroring_is_safe(names: Sequence[str], parent: ModelSpec | None = None) -> bool:
    """False if the model to fine-tune was not mirrored, or a class is named for a side, as `turn_right` is."""
    if parent and not parent.mirrored:
        logger.info("Images are not mirrored, as they were not for the start model; `--set flip=true` mirrors them.")
        return False
    for name in names:
        if {"left", "right"} & {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}:
            logger.info("Images are not mirrored, because of the class %r; `--set flip=true` mirrors them.", name)
            return False
    return True
