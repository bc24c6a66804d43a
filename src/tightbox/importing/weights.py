"""Where each of our tensors lies in a checkpoint."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from tightbox.errors import TightboxError

POINT_NAMES = ("center", "top_left_corner", "bottom_right_corner")
DISPOSABLE = ("num_batches_tracked", "base_embedding")  # a counter, and BVR's constant table of sines
GEOMETRY = "relative_positional_encoding.embedding_transform"

_PREDICTORS = {
    "retinanet": {"classify": "retina_cls", "locate": "retina_reg"},
    "fcos": {"classify": "conv_cls", "locate": "conv_reg", "centerness": "conv_centerness"},
    "atss": {"classify": "atss_cls", "locate": "atss_reg", "centerness": "atss_centerness"},
}

# Applied in turn to our name, to give theirs.
_RENAMES = (
    (r"^backbone\.body\.", "backbone."),
    (r"^pyramid\.laterals", "neck.lateral_convs"),
    (r"^pyramid\.outputs", "neck.fpn_convs"),
    (r"\.norm\.", ".gn."),
    (r"^head\.class_tower", "{dense}.cls_convs"),
    (r"^head\.box_tower", "{dense}.reg_convs"),
    (r"^head\.enricher\.point_head\.types\.(\d)\.trunk", r"bbox_head.keypoint_head.keypoint_layers.{points[\1]}"),
    (r"^head\.enricher\.point_head\.types\.(\d)\.scores", r"bbox_head.keypoint_head.keypoint_cls_heads.{points[\1]}"),
    (
        r"^head\.enricher\.point_head\.types\.(\d)\.offsets",
        r"bbox_head.keypoint_head.keypoint_offset_heads.{points[\1]}",
    ),
    (r"^head\.enricher\.classes\.bridge", "bbox_head.cls_transformer"),
    (r"^head\.enricher\.boxes\.bridge", "bbox_head.reg_transformer"),
    (r"attentions\.(\d)\.output", r"decoder.\1.out_proj"),
    (r"attentions\.(\d)\.(query|key_value)\.", r"decoder.\1.in_proj_"),
    (r"geometry\.network\.hidden", f"{GEOMETRY}.0.conv"),
    (r"geometry\.network\.output", f"{GEOMETRY}.1.conv"),
    (r"^head\.proposer\.conv", "rpn_head.rpn_conv"),
    (r"^head\.proposer\.classify", "rpn_head.rpn_cls"),
    (r"^head\.proposer\.locate", "rpn_head.rpn_reg"),
    (r"^head\.stages\.(\d)\.classify", r"{stages[\1]}.fc_cls"),
    (r"^head\.stages\.(\d)\.locate", r"{stages[\1]}.fc_reg"),
    (r"^head\.stages\.(\d)\.vectors\.layers", r"{stages[\1]}.{layers}"),
    (r"^head\.stages\.(\d)\.vectors\.convs", r"{stages[\1]}.shared_convs"),
    (r"^head\.stages\.(\d)\.sides\.logits", r"{stages[\1]}.fc_reg_cls"),
    (r"^head\.stages\.(\d)\.sides\.offsets", r"{stages[\1]}.fc_reg_offset"),
    (r"^head\.stages\.(\d)\.sides\.([xy])\.attention", r"{stages[\1]}.reg_conv_att_\2"),
    (r"^head\.stages\.(\d)\.sides\.", r"{stages[\1]}."),
)


class Layout(NamedTuple):
    """What a checkpoint's names say about its model."""

    base: str  # a model name without suffixes
    sabl: bool = False
    bvr: bool = False
    stages: tuple[str, ...] = ()  # the prefix of each stage's tensors

    @property
    def name(self) -> str:
        return self.base + "-sabl" * self.sabl + "-bvr" * self.bvr

    @property
    def dense(self) -> str:
        """The prefix of a dense head's own tensors, which BVR wraps."""
        return "bbox_head.bbox_head" if self.bvr else "bbox_head"

    @property
    def classifier(self) -> str:
        return f"{self.stages[0]}.fc_cls" if self.stages else f"{self.dense}.{_PREDICTORS[self.base]['classify']}"


def modernized(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Old FCOS files name their predictors differently, and a map that BVR's branches share may be stored once."""
    renamed = {re.sub(r"\.fcos_(cls|reg|centerness)\.", r".conv_\1.", name): value for name, value in tensors.items()}
    for name in [name for name in renamed if name.startswith(f"bbox_head.{GEOMETRY}")]:
        renamed.setdefault(name.replace("bbox_head.", "bbox_head.cls_transformer."), renamed.pop(name))
    if not any(f"reg_transformer.{GEOMETRY}" in name for name in renamed):
        shared = [name for name in renamed if f"cls_transformer.{GEOMETRY}" in name]
        renamed |= {name.replace("cls_transformer", "reg_transformer"): renamed[name] for name in shared}
    return renamed


def recognize(tensors: Mapping[str, Tensor]) -> Layout:
    stages = sorted(name.removesuffix(".fc_cls.weight") for name in tensors if name.endswith(".fc_cls.weight"))
    if stages and all(stage.startswith("roi_head.bbox_head") for stage in stages):
        sabl = any(".fc_reg_cls." in name for name in tensors)
        return Layout("cascade-rcnn" if len(stages) > 1 else "faster-rcnn", sabl, stages=tuple(stages))
    bvr = any(name.startswith("bbox_head.keypoint_head.") for name in tensors)
    for base in _PREDICTORS:
        layout = Layout(base, any(".retina_bbox_cls." in name for name in tensors), bvr)
        if f"{layout.classifier}.weight" in tensors:
            return layout
    raise TightboxError(
        "it has no classifier of RetinaNet, FCOS, ATSS, Faster R-CNN or Cascade R-CNN as MMDetection 2 and 3 name it. "
        "Only those five, with SABL or with the RelationNet++ release's BVR, can be imported."
    )


def convert_weights(theirs: Mapping[str, Tensor], ours: Mapping[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """A state dict shaped like `ours`, from all of `theirs` and nothing else. `ours` need hold no values."""
    sources = {name: _source(name, ours, layout) for name in ours if not name.endswith(DISPOSABLE)}
    wanted = dict.fromkeys(part for parts, _ in sources.values() for part in parts)
    _refuse([name for name in wanted if name not in theirs], f"lacks tensors that {layout.name} needs")
    unknown = [name for name in theirs if name not in wanted and not name.endswith(DISPOSABLE)]
    _refuse(unknown, f"has tensors that {layout.name} has no place for")
    converted = {name: torch.zeros_like(ours[name], device="cpu") for name in ours.keys() - sources.keys()}
    for name, (parts, join) in sources.items():
        tensor = join(*(theirs[part].float() for part in parts))
        # They keep some linear maps as 1x1 convolutions, and length-3 convolutions as 1x3 or 3x1.
        if tensor.squeeze().shape != ours[name].squeeze().shape:
            raise TightboxError(
                f"its {parts[0]} has shape {list(theirs[parts[0]].shape)}, which does not fit {layout.name} as it was "
                "inferred. If the model was changed from the standard one, describe the change with --set."
            )
        converted[name] = tensor.reshape(ours[name].shape)
    return converted


def _refuse(names: list[str], fault: str) -> None:
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise TightboxError(
            f"it {fault}: {', '.join(names[:3])}{more}. Use a whole checkpoint of a supported model, "
            "without mask heads or other additions."
        )


def _source(name: str, ours: Mapping[str, Tensor], layout: Layout) -> tuple[list[str], Callable[..., Tensor]]:
    """Their tensors that make up ours of this name, and how."""
    layer, _, kind = name.removeprefix("head.").rpartition(".")
    if name == "head.scales":
        return [f"{layout.dense}.scales.{level}.scale" for level in range(len(ours[name]))], _stacked
    if layer == "locate" and layout.sabl:
        return [f"{layout.dense}.retina_bbox_{part}.{kind}" for part in ("cls", "reg")], _in_xyxy_order
    if layer in _PREDICTORS.get(layout.base, ()):
        return [f"{layout.dense}.{_PREDICTORS[layout.base][layer]}.{kind}"], _whole
    source = _numbered_as_theirs(name, ours)
    for pattern, replacement in _RENAMES:
        source = re.sub(pattern, replacement, source)
    layers = "cls_fcs" if layout.sabl else "shared_fcs"
    source = source.format(dense=layout.dense, points=POINT_NAMES, stages=layout.stages, layers=layers)
    if layer.endswith(".query"):
        return [source], lambda stacked: stacked[: len(stacked) // 3]
    if layer.endswith(".key_value"):
        return [source], lambda stacked: stacked[len(stacked) // 3 :]
    return [source], _whole


def _numbered_as_theirs(name: str, ours: Mapping[str, Tensor]) -> str:
    """Our side-aware layers count their ReLUs too, and end with the upsampling, which they keep apart."""
    if found := re.fullmatch(r"(.*\.sides\.)convs\.(\d+)\.(\w+)", name):
        return f"{found[1]}reg_pre_convs.{int(found[2]) // 2}.conv.{found[3]}"
    if found := re.fullmatch(r"(.*\.sides\.)([xy])\.layers\.(\d+)\.(\w+)", name):
        upsamples = ours[f"{name.rpartition('.')[0]}.weight"].shape[-1] != 3
        layer = f"upsample_{found[2]}" if upsamples else f"reg_post_conv_{found[2]}s.{int(found[3]) // 2}.conv"
        return f"{found[1]}{layer}.{found[4]}"
    return name


def _whole(tensor: Tensor) -> Tensor:
    return tensor


def _stacked(*scalars: Tensor) -> Tensor:
    return torch.cat([scalar.flatten() for scalar in scalars])


def _in_xyxy_order(*parts: Tensor) -> Tensor:
    """Join bucket logits and offsets, whose sides come as left, right, top, bottom."""
    return torch.cat([part.unflatten(0, (4, -1))[[0, 2, 1, 3]].flatten(0, 1) for part in parts])
