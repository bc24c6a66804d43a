"""From the user's options and the dataset to a model's spec, its recipe and its first weights."""

import logging
import math
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from tightbox.architectures import Architecture, TightArchitecture, apply_settings, architecture_for
from tightbox.architectures.tight import SHAPING_OPTIONS
from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.model_file import BUNDLED_NAMES, DEFAULT_MODEL, WEIGHTS_FOLDER, locate, read_spec
from tightbox.models.build import build
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec, Preprocessing, default_preprocessing
from tightbox.training import defaults
from tightbox.training.options import LARGEST_SIZE, Options
from tightbox.training.recipe import Recipe
from tightbox.training.record import RunRecord
from tightbox.training.schedules import OWN_SCHEDULES, paper_recipe
from tightbox.training.start import adopt_weights
from tightbox.training.tiles import fullest_tile
from tightbox.training.whole_images import tested_short_side

logger = logging.getLogger(__name__)

BACKBONE_ALONE, NOTHING = "backbone", "nothing"
GROWING_SETTINGS = {"least_zoom", "most_zoom", "color", "sharpness"}
PAPER_BYTES_PER_PIXEL = 3000  # what training a ResNet-50 detector in fp32 holds, with room to spare
CPU_BYTES = 7 * 2**30


def make_plan(options: Options, dataset: Dataset, train: Split, device: torch.device, processes: int = 1) -> RunRecord:
    """A new run's record, still without the dataset's fingerprint."""
    start = _start(options)
    parent = read_spec(start) if isinstance(start, Path) else None
    name = options.model or (parent.name if parent else DEFAULT_MODEL)
    if parent and parent.name != name:
        raise TightboxError(f"{start} is a {parent.name}, so it cannot start a {name}. Leave out --model or --from.")
    architecture = parent.architecture if parent else architecture_for(name)
    architecture = _with_backbone(architecture, options.backbone or options.settings.get("backbone"))
    own_parent = parent if isinstance(start, Path) and start.parent != WEIGHTS_FOLDER else None
    preprocessing, tile = _scale(options, name, architecture, own_parent, train)
    architecture = _fit_architecture(architecture, fullest_tile(train, tile) if tile else train)

    sizes = np.minimum(train.sizes, tile) if tile else train.sizes
    if schedule := options.recipe or OWN_SCHEDULES.get(name):
        recipe = paper_recipe(schedule, architecture, tested_short_side(sizes, preprocessing), start == NOTHING)
    else:
        recipe = defaults.default_recipe(architecture, start == NOTHING, bool(parent))
    if "flip" not in options.settings and not defaults.mirroring_is_safe(dataset.names, parent):
        recipe = replace(recipe, flip=False)
    if options.settings.keys() & GROWING_SETTINGS:
        recipe = replace(recipe, growth=0.0)  # a range that the user gave is a limit, unless they set `growth` too
    if options.patience or not (parent and getattr(parent.architecture, "bvr", False)):
        recipe = replace(recipe, bvr_rest=0.0)  # the run may end before BVR would wake, or BVR has everything to learn
    architecture, recipe = apply_settings(options.settings, architecture, recipe)
    canvases = int(np.ceil(train.sizes / sizes).prod(1).sum())
    spec = ModelSpec(
        name=name,
        architecture=architecture,
        names=tuple(dataset.names),
        category_ids=tuple(dataset.category_ids),
        preprocessing=preprocessing,
        threshold=defaults.default_threshold(architecture),
        tile=tile,
        mirrored=recipe.flip,
        hold_out_group=options.group,
    )
    recipe = _complete(recipe, options, canvases, device, processes)
    return RunRecord(options=options, spec=spec, recipe=recipe, start=str(start), dataset={})


def _complete(recipe: Recipe, options: Options, canvases: int, device: torch.device, processes: int) -> Recipe:
    for name in ("batch", "epochs"):
        if (value := getattr(recipe, name)) is not None and value < 1:
            raise TightboxError(f"--set {name}={value} leaves nothing to train. Give a number above zero.")
    if recipe.short_sides and not 1 <= recipe.short_sides[0] <= recipe.short_sides[1] <= LARGEST_SIZE:
        raise TightboxError(
            f"short_sides is {recipe.short_sides}. Give the least and then the most, from 1 to {LARGEST_SIZE} pixels."
        )
    usual_batch = max(recipe.batch, processes) if recipe.batch else defaults.default_batch(canvases, device) * processes
    epochs = options.epochs or recipe.epochs or defaults.default_epochs(canvases)
    return replace(recipe, batch=options.batch or usual_batch, epochs=epochs)


def default_passes(record: RunRecord, processes: int, device: torch.device) -> int:
    """One for a tight model. For the papers' models, as many as should fit a process's part of a batch in memory."""
    spec, recipe = record.spec, record.recipe
    if isinstance(spec.architecture, TightArchitecture):
        return 1
    long_side = spec.preprocessing.long_side
    short_side = spec.preprocessing.short_side or long_side
    growth = max(1, recipe.short_sides[1] / short_side) ** 2 if recipe.short_sides else 1
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else CPU_BYTES
    fitting = max(1, int(memory / (PAPER_BYTES_PER_PIXEL * long_side * short_side * growth)))
    assert recipe.batch
    return math.ceil(recipe.batch / processes / fitting)


def build_network(record: RunRecord) -> Detector:
    """The network with its first weights. It says where they came from."""
    spec, start = record.spec, record.start
    torch.manual_seed(record.options.seed or 0)
    if start not in (BACKBONE_ALONE, NOTHING):
        network, source = build(spec), Path(start)
        adopt_weights(network, spec.names, source, read_spec(source).names)
        bundled = source.parent == WEIGHTS_FOLDER
        logger.info("Starting from %s.", "the bundled weights, trained on Pascal VOC" if bundled else source)
        return network
    if start == NOTHING:
        logger.info("Starting from random weights.")
    else:
        logger.info("Starting from the pretrained backbone %s.", spec.architecture.backbone)
    return build(spec, pretrained=start != NOTHING)


def _start(options: Options) -> Path | str:
    if options.start in (BACKBONE_ALONE, NOTHING):
        return options.start
    if options.start:
        return locate(options.start)
    name = options.model or DEFAULT_MODEL
    if name not in BUNDLED_NAMES:
        return BACKBONE_ALONE
    usual = architecture_for(name)
    wanted, _ = apply_settings(options.settings, replace(usual, backbone=options.backbone or usual.backbone), Recipe())
    fits = all(getattr(wanted, key) == getattr(usual, key) for key in SHAPING_OPTIONS)
    return WEIGHTS_FOLDER / f"{name}.safetensors" if fits else BACKBONE_ALONE


def _with_backbone(architecture: Architecture, backbone: object) -> Architecture:
    if not backbone or backbone == architecture.backbone:
        return architecture
    if isinstance(architecture, TightArchitecture):
        architecture = replace(architecture, trim=0)  # the cut was chosen for the usual backbone
    return replace(architecture, backbone=str(backbone))


def _fit_architecture(architecture: Architecture, train: Split) -> Architecture:
    architecture = replace(architecture, max_detections=defaults.detection_cap(train, architecture.max_detections))
    if isinstance(architecture, TightArchitecture):
        needed = defaults.CANDIDATES_PER_OBJECT * int(train.counts.max())
        return replace(architecture, candidates=max(architecture.candidates, needed))
    return architecture


def _scale(
    options: Options, name: str, architecture: Architecture, parent: ModelSpec | None, train: Split
) -> tuple[Preprocessing, int | None]:
    """How images are scaled, and the side of a tile. A fine-tuned model keeps its parent's unless told otherwise."""
    preprocessing = parent.preprocessing if parent else default_preprocessing(name)
    inherited = parent.tile if parent else None
    is_tiled = bool(inherited if options.tile is None else options.tile)
    if options.size:
        preprocessing = replace(preprocessing, long_side=options.size, short_side=None)
    elif parent is None and not is_tiled and isinstance(architecture, TightArchitecture):
        preprocessing = replace(preprocessing, long_side=defaults.default_size(train))
    if not is_tiled:
        return preprocessing, None
    if not isinstance(options.tile, bool | None):
        return preprocessing, options.tile
    own_resolution = preprocessing.short_side or preprocessing.long_side
    return preprocessing, inherited if inherited and not options.size else own_resolution
