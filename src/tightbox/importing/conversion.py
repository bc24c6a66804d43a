"""From a checkpoint to a model file."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.numpy import save_file
from torch import Tensor

from tightbox.architectures import apply_settings, architecture_for
from tightbox.errors import TightboxError
from tightbox.importing.checkpoint import Checkpoint, read_checkpoint
from tightbox.importing.class_names import Names, choose_classes
from tightbox.importing.config import parse_config
from tightbox.importing.from_config import (
    Config,
    names_from_config,
    preprocessing_from_config,
    settings_from_config,
    style_of,
)
from tightbox.importing.from_tensors import Tensors, class_count, settings_from_tensors
from tightbox.importing.weights import Layout, convert_weights, modernized, recognize
from tightbox.model_file import encode_spec
from tightbox.models.build import build
from tightbox.spec import ModelSpec, default_preprocessing
from tightbox.whole_files import written_whole

logger = logging.getLogger(__name__)

STYLES = ("pytorch", "caffe")
_QUESTIONS = {
    "backbone": "its backbone is not a ResNet or ResNeXt of a known size. Name its timm model: --set backbone=NAME.",
    "bvr.map_size": "it does not say how large BVR's location map is. Give it, as in --set bvr.map_size=400.",
}


def import_checkpoint(
    checkpoint: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    names: Names | None = None,
    style: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> ModelSpec:
    """Convert a checkpoint of MMDetection or of the RelationNet++ release into the model file `out`.

    `names` is "coco", a file with one class a line, or a list. `style` ("pytorch" or "caffe") and `settings` (as
    `--set`) say what the file does not, or overrule it.
    """
    source, out = Path(checkpoint).expanduser(), Path(out).expanduser()
    if out.suffix != ".safetensors" or out.is_dir() or out.resolve() == source.resolve():
        raise TightboxError(f"Cannot write the model to {out}. Give --out a new file that ends in .safetensors.")
    if style not in (None, *STYLES):
        raise TightboxError(f"There is no style {style!r}. Choose {' or '.join(STYLES)}.")
    content = read_checkpoint(source)
    try:
        tensors = modernized(content.tensors)
        layout = recognize(tensors)
        spec = _infer_spec(content, tensors, layout, names, style, settings or {})
        with torch.device("meta"):  # only its names and shapes are needed
            network = build(spec)
        weights = convert_weights(tensors, network.state_dict(), layout)
    except TightboxError as error:
        raise TightboxError(f"Cannot import {source}: {error}") from error
    _save(out, weights, spec)
    return spec


def _save(out: Path, weights: Mapping[str, Tensor], spec: ModelSpec) -> None:
    """Straight from where the weights lie. Each copy of a large model in fresh memory takes longer than writing it."""
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in weights.items()}
    out.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(out) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(arrays, partial, encode_spec(spec))
        except SafetensorError as error:
            raise TightboxError(f"Cannot write the model to {out}: {error}. Check that the disk has room.") from error
        partial.chmod(mode)  # the library makes a file that only its owner may read


def _infer_spec(
    content: Checkpoint,
    weights: Mapping[str, Tensor],
    layout: Layout,
    names: Names | None,
    style: str | None,
    overrides: Mapping[str, object],
) -> ModelSpec:
    tensors, config = Tensors(weights), _config(content.config, layout)
    settings = settings_from_tensors(tensors, layout)
    style = style or style_of(config)
    if style is None and layout.base == "fcos":
        raise TightboxError(
            "it has no config, and FCOS comes in two styles that its tensors do not tell apart. Give --style caffe "
            "(MMDetection's ResNet models) or --style pytorch (its ResNeXt models)."
        )
    improved = bool(settings.get("improved"))
    settings |= {"caffe_strides": style == "caffe", **settings_from_config(config, layout, improved), **overrides}
    for key, question in _QUESTIONS.items():
        if settings.get(key, "") is None:
            raise TightboxError(question)
    (architecture,) = apply_settings(settings, architecture_for(layout.name))
    usual, original_fcos = default_preprocessing(layout.name), layout.base == "fcos" and not improved
    count = class_count(tensors, layout)
    class_names, ids = choose_classes(names, content.names or names_from_config(config, count), count)
    return ModelSpec(
        name=layout.name,
        architecture=architecture,
        names=class_names,
        category_ids=ids,
        preprocessing=preprocessing_from_config(config, usual, style == "caffe", original_fcos),
    )


def _config(text: str | None, layout: Layout) -> Config:
    try:
        config = parse_config(text or "")
    except (SyntaxError, ValueError, RecursionError):
        config = {}
    if not config.get("model"):
        logger.warning(
            "The checkpoint has no readable config. What its tensors do not show is taken from the standard %s: "
            "anchors, thresholds, size and pixel statistics. --style and --set change them.",
            layout.name,
        )
    return config
