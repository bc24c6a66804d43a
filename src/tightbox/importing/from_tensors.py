"""The options of a model that the names and shapes of its tensors settle."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from tightbox.architectures import options_of
from tightbox.architectures.parts import RELEASED_BVR
from tightbox.errors import TightboxError
from tightbox.importing.weights import GEOMETRY, Layout
from tightbox.nn.priors import RETINA_ANCHORS

Settings = dict[str, object]

# By the blocks in the third stage, and the first block's 3x3 convolution as (outputs, inputs of one group).
_BOTTLENECKS: dict[tuple[int, ...], str] = {
    (6, 64, 64): "resnet50",
    (23, 64, 64): "resnet101",
    (36, 64, 64): "resnet152",
    (6, 128, 4): "resnext50_32x4d",
    (23, 128, 4): "resnext101_32x4d",
    (23, 256, 8): "resnext101_32x8d",
    (23, 256, 4): "resnext101_64x4d",
}
_BASIC: dict[tuple[int, ...], str] = {(2, 64, 64): "resnet18", (6, 64, 64): "resnet34"}
_RELEASED_MAP_SIZES = {"resnet50": 400, "resnext101_64x4d": 300}


class Tensors:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.all = tensors

    def shape(self, layer: str) -> torch.Size:
        if f"{layer}.weight" not in self.all:
            raise TightboxError(f"it lacks the tensor {layer}.weight. Use a whole checkpoint of a supported model.")
        return self.all[f"{layer}.weight"].shape

    def count(self, sequence: str) -> int:
        numbers = (re.match(rf"{re.escape(sequence)}\.(\d+)\.", name) for name in self.all)
        return max((int(found[1]) + 1 for found in numbers if found), default=0)

    def any(self, start: str, part: str) -> bool:
        return any(name.startswith(start) and part in name for name in self.all)


def class_count(tensors: Tensors, layout: Layout) -> int:
    outputs = tensors.shape(layout.classifier)[0]
    if layout.stages:
        return outputs - 1
    return outputs // RETINA_ANCHORS.per_cell if layout.base == "retinanet" and not layout.sabl else outputs


def settings_from_tensors(tensors: Tensors, layout: Layout) -> Settings:
    family = _BOTTLENECKS if "backbone.layer1.0.conv3.weight" in tensors.all else _BASIC
    backbone = family.get((tensors.count("backbone.layer3"), *tensors.shape("backbone.layer1.0.conv2")[:2]))
    settings: Settings = {
        "backbone": backbone,
        "deformable": tensors.any("backbone.", "conv_offset"),
        "width": tensors.shape("neck.fpn_convs.0.conv")[0],
        "pyramid_norm": tensors.any("neck.", ".gn."),
    }
    settings |= _stages(tensors, layout) if layout.stages else _dense(tensors, layout)
    return settings | _bvr(tensors, backbone) if layout.bvr else settings


def _dense(tensors: Tensors, layout: Layout) -> Settings:
    tower = f"{layout.dense}.cls_convs"
    width, inputs = tensors.shape(f"{tower}.0.conv")[:2]
    settings: Settings = {
        "p6_from": "pyramid" if tensors.shape("neck.fpn_convs.3.conv")[1] == inputs else "backbone",
        "tower_convs": tensors.count(tower),
        "tower_width": None if width == inputs else width,
        "tower_deformable": tensors.any(tower, "conv_offset"),
        "norm": tensors.any(tower, ".gn."),
    }
    if layout.base == "fcos":
        improved = f"{tower}.0.conv.bias" in tensors.all
        settings |= {"improved": improved, "nms_iou": 0.6 if improved else 0.5}
    if layout.sabl:
        settings["sabl.buckets"] = tensors.shape(f"{layout.dense}.retina_bbox_cls")[0] // 4
    return settings


def _stages(tensors: Tensors, layout: Layout) -> Settings:
    stage, width = layout.stages[0], tensors.shape("neck.fpn_convs.0.conv")[0]
    layers = f"{stage}.{'cls_fcs' if layout.sabl else 'shared_fcs'}"
    hidden, inputs = tensors.shape(f"{layers}.0")
    size = round((inputs / width) ** 0.5)
    settings: Settings = {
        "roi_size": size,
        "roi_convs": tensors.count(f"{stage}.shared_convs"),
        "roi_layers": tensors.count(layers),
        "hidden": hidden,
    }
    if not layout.sabl:
        return settings | {"class_boxes": tensors.shape(f"{stage}.fc_reg")[0] > 4}
    return settings | {
        "sabl.convs_2d": tensors.count(f"{stage}.reg_pre_convs"),
        "sabl.convs_1d": tensors.count(f"{stage}.reg_post_conv_xs"),
        "sabl.upsampled": size * tensors.shape(f"{stage}.upsample_x")[-1],
    }


def _bvr(tensors: Tensors, backbone: str | None) -> Settings:
    points = "bbox_head.keypoint_head"
    classes, boxes = (f"bbox_head.{branch}_transformer" for branch in ("cls", "reg"))
    heads, width = tensors.shape(f"{classes}.{GEOMETRY}.1.conv")[:2]
    maps = [name for name in tensors.all if name.startswith(f"{classes}.{GEOMETRY}")]
    twins = ((tensors.all[name], tensors.all.get(name.replace(classes, boxes))) for name in maps)
    tables = [tensor for name, tensor in tensors.all.items() if name.endswith("base_embedding")]
    return {option.key: option.value for option in options_of(RELEASED_BVR, "bvr.")} | {
        "bvr.heads": heads,
        "bvr.geometry_width": width,
        "bvr.attention_width": tensors.shape(f"{classes}.decoder.0.out_proj")[0],
        "bvr.map_size": tables[0].shape[1] - 1 if tables else _RELEASED_MAP_SIZES.get(backbone or ""),
        "bvr.one_map": all(twin is not None and torch.equal(own, twin) for own, twin in twins),
        "bvr.type_convs": tensors.count(f"{points}.keypoint_layers.center"),
        "bvr.branch_convs": tensors.count(f"{points}.keypoint_cls_heads.center") - 1,
        "bvr.point_norm": tensors.any(points, ".gn."),
    }
