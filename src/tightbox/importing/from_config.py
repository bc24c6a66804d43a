"""The options of a model that leave no trace in its tensors, as its config gives them."""

import logging
from typing import Any

import msgspec

from tightbox.errors import TightboxError
from tightbox.importing.class_names import COCO_NAMES
from tightbox.importing.config import find, find_all
from tightbox.importing.from_tensors import Settings
from tightbox.importing.weights import Layout
from tightbox.spec import Preprocessing

logger = logging.getLogger(__name__)

Config = dict[str, Any]

_RATIOS, _STDS = [0.5, 1, 2], [[0.1, 0.1, 0.2, 0.2], [0.05, 0.05, 0.1, 0.1], [0.033, 0.033, 0.067, 0.067]]
_DENSE_STRIDES, _UNIT_STDS = [8, 16, 32, 64, 128], [1, 1, 1, 1]

# Values that change what the weights mean and that tightbox has no option for, by the part of the model they are in.
_FIXED: dict[str, dict[str, object]] = {
    "retinanet": {
        "ratios": _RATIOS,
        "octave_base_scale": 4,
        "scales_per_octave": 3,
        "strides": _DENSE_STRIDES,
        "target_stds": _UNIT_STDS,
        "center_offset": 0,
    },
    "square_anchor_generator": {"scales": [4], "strides": _DENSE_STRIDES},
    "fcos": {"strides": _DENSE_STRIDES},
    "atss": {"ratios": [1], "octave_base_scale": 8, "strides": _DENSE_STRIDES, "target_stds": _STDS[0]},
    "rpn_head": {"ratios": _RATIOS, "scales": [8], "strides": [4, 8, 16, 32, 64], "target_stds": _UNIT_STDS},
    "bbox_roi_extractor": {"sampling_ratio": 0, "sample_num": 0, "aligned": True, "finest_scale": 56},
    "backbone": {"dilations": [1, 1, 1, 1], "strides": [1, 2, 2, 2]},
}
_CAFFE_PIXELS = {"mean": (102.9801, 115.9465, 122.7717), "std": (1.0, 1.0, 1.0), "bgr": True}
_DETECTRON2_MEAN = (103.53, 116.28, 123.675)


def style_of(config: Config) -> str | None:
    backbone = find(config.get("model"), "backbone")
    return find(backbone, "style", default="pytorch") if backbone else None


def names_from_config(config: Config, count: int) -> tuple[str, ...] | None:
    """The `count` classes that it lists. MMDetection's CocoDataset has COCO's unless it is given others."""
    names = find(config, "classes")
    if names is None and "CocoDataset" in find_all(config, "type"):
        names = list(COCO_NAMES)
    return tuple(map(str, names)) if isinstance(names, list) and len(names) == count else None


def settings_from_config(config: Config, layout: Layout, improved: bool) -> Settings:
    model = config.get("model") or {}
    _require_standard(model, layout, improved)
    test = find(model, "test_cfg") or config.get("test_cfg")
    final = find(test, "rcnn") if layout.stages else test
    if (nms := find(find(final, "nms"), "type", default="nms")) != "nms":
        logger.warning("The config asks for %s. The imported model uses plain NMS, so its scores will differ.", nms)
    found = {
        "score_floor": find(final, "score_thr"),
        "nms_iou": find(final, "iou_threshold", "iou_thr"),
        "max_detections": find(final, "max_per_img"),
    }
    if layout.stages:
        found["proposals"] = find(find(test, "rpn"), "max_per_img", "max_num")
    elif neck := find(model, "neck"):
        found |= {"candidates": find(final, "nms_pre"), "p7_relu": find(neck, "relu_before_extra_convs", default=False)}
    if layout.sabl and (sigmas := list(find_all(find(model, "bbox_head"), "scale_factor"))):
        found["sabl.sigma"] = sigmas if layout.stages else sigmas[0]
    return {key: value for key, value in found.items() if value is not None}


def _require_standard(model: Config, layout: Layout, improved: bool) -> None:
    head = find(model, "bbox_head")
    parts = {name: find(model, name) for name in _FIXED}
    parts[layout.base] = find(head, "approx_anchor_generator") if layout.sabl else head
    checks = [(part, _FIXED[name]) for name, part in parts.items() if name in _FIXED]
    checks += [(model, {"num_groups": 32, "conv_cfg": None}), (find(model, "roi_layer"), {"type": "RoIAlign"})]
    if find(model, "add_extra_convs") == "on_lateral":
        checks.append((model, {"add_extra_convs": "on_input or on_output"}))
    if layout.stages:
        checks += zip(head if isinstance(head, list) else [head], [{"target_stds": std} for std in _STDS], strict=False)
    if layout.name == "atss" and isinstance(head, dict):  # PAA's head has the same tensors, but scores otherwise
        checks.append(({"type": head.get("type")}, {"type": "ATSSHead"}))
    if layout.base == "fcos" and head:
        traits = ("norm_on_bbox", "centerness_on_reg")  # MMDetection's default for both is False
        checks.append(({key: find(head, key, default=False) for key in traits}, dict.fromkeys(traits, improved)))
    for part, expected in checks:
        for key, standard in expected.items():
            if (value := find(part, key, default=standard)) != standard:
                raise TightboxError(
                    f"its config has {key}={value}, where tightbox's {layout.name} always has {standard}, "
                    "so the imported model would predict wrongly. Import a checkpoint with the standard value."
                )


def preprocessing_from_config(config: Config, usual: Preprocessing, caffe: bool, original_fcos: bool) -> Preprocessing:
    changes: dict[str, object] = {}
    if caffe:
        changes |= _CAFFE_PIXELS if original_fcos else _CAFFE_PIXELS | {"mean": _DETECTRON2_MEAN}
    pixels = find(config.get("model"), "data_preprocessor") or config.get("img_norm_cfg")
    if find(pixels, "mean") and find(pixels, "std"):
        changes |= {"mean": find(pixels, "mean"), "std": find(pixels, "std")}
        changes["bgr"] = not find(pixels, "bgr_to_rgb", "to_rgb", default=False)
    pipeline = config.get("test_dataloader") or find(config.get("data"), "test")
    match find([pipeline, config.get("test_pipeline")], "scale", "img_scale"):
        case [int(first), int(second)] | [[int(first), int(second)]]:
            changes |= {"long_side": max(first, second), "short_side": min(first, second)}
    try:
        return msgspec.convert(msgspec.to_builtins(usual) | changes, Preprocessing)
    except msgspec.ValidationError as error:
        raise TightboxError(f"its config's pixel statistics are not three numbers each ({error}).") from error
