"""From the user's options and the dataset to a model's spec, its recipe and its first weights."""

import logging
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace

from tightbox.architectures import Architecture, TightArchitecture, apply_settings, architecture_for
from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.model_file import BUNDLED_NAMES, DEFAULT_MODEL, WEIGHTS_FOLDER, locate, read_spec
from tightbox.models.build import build
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec, Preprocessing, default_preprocessing
from tightbox.training import defaults
from tightbox.training.options import Options
from tightbox.training.recipe import Recipe, named_recipe
from tightbox.training.start import MisfitError, adopt_weights

logger = logging.getLogger(__name__)

BACKBONE_ALONE, NOTHING = "backbone", "nothing"


class Plan(NamedTuple):
    spec: ModelSpec
    recipe: Recipe  # with its batch and epochs filled in
    start: Path | str  # a model file, BACKBONE_ALONE or NOTHING


def make_plan(options: Options, dataset: Dataset, train: Split, device: torch.device) -> Plan:
    start = _start(options)
    parent = read_spec(start) if isinstance(start, Path) else None
    name = options.model or (parent.name if parent else DEFAULT_MODEL)
    if parent and parent.name != name:
        raise TightboxError(f"{start} is a {parent.name}, so it cannot start a {name}. Leave out --model or --from.")
    architecture = _fit_architecture(parent.architecture if parent else architecture_for(name), train)
    if options.backbone:
        architecture = replace(architecture, backbone=options.backbone)

    recipe = named_recipe(options.recipe) if options.recipe else defaults.default_recipe(start == NOTHING, bool(parent))
    if "flip" not in options.settings and not defaults.mirroring_is_safe(dataset.names):
        recipe = replace(recipe, flip=False)
    architecture, recipe = apply_settings(options.settings, architecture, recipe)
    recipe = replace(
        recipe,
        batch=options.batch or recipe.batch or defaults.default_batch(len(train), device),
        epochs=options.epochs or recipe.epochs or defaults.default_epochs(len(train)),
    )

    own_parent = parent if isinstance(start, Path) and start.parent != WEIGHTS_FOLDER else None
    spec = ModelSpec(
        name=name,
        architecture=architecture,
        names=tuple(dataset.names),
        category_ids=tuple(dataset.category_ids),
        preprocessing=_preprocessing(options, name, architecture, own_parent, train),
    )
    return Plan(spec, recipe, start)


def build_network(plan: Plan, options: Options) -> Detector:
    """The network with its first weights. It says where they came from."""
    torch.manual_seed(options.seed)
    if isinstance(plan.start, Path):
        network = build(plan.spec)
        try:
            adopt_weights(network, plan.spec.names, plan.start, read_spec(plan.start).names)
        except MisfitError:
            if options.start:
                raise
            logger.info("The bundled weights do not fit the model as set.")
        else:
            bundled = plan.start.parent == WEIGHTS_FOLDER
            logger.info("Starting from %s.", "the bundled weights, trained on Pascal VOC" if bundled else plan.start)
            return network
    if plan.start == NOTHING:
        logger.info("Starting from random weights.")
    else:
        logger.info("Starting from the pretrained backbone %s.", plan.spec.architecture.backbone)
    return build(plan.spec, pretrained=plan.start != NOTHING)


def _start(options: Options) -> Path | str:
    if options.start in (BACKBONE_ALONE, NOTHING):
        return options.start
    if options.start:
        return locate(options.start)
    name = options.model or DEFAULT_MODEL
    other_backbone = options.backbone or "backbone" in options.settings
    bundled = WEIGHTS_FOLDER / f"{name}.safetensors"
    return bundled if name in BUNDLED_NAMES and bundled.is_file() and not other_backbone else BACKBONE_ALONE


def _fit_architecture(architecture: Architecture, train: Split) -> Architecture:
    architecture = replace(architecture, max_detections=defaults.detection_cap(train, architecture.max_detections))
    if isinstance(architecture, TightArchitecture):
        needed = defaults.CANDIDATES_PER_OBJECT * int(train.counts.max())
        return replace(architecture, candidates=max(architecture.candidates, needed))
    return architecture


def _preprocessing(
    options: Options, name: str, architecture: Architecture, parent: ModelSpec | None, train: Split
) -> Preprocessing:
    usual = parent.preprocessing if parent else default_preprocessing(name)
    if options.size:
        return replace(usual, long_side=options.size, short_side=None)
    if parent is None and isinstance(architecture, TightArchitecture):
        return replace(usual, long_side=defaults.default_size(train))
    return usual
