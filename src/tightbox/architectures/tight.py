"""The shape of a `tight` model."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from tightbox.architectures.parts import Idle, Options

Channels = Annotated[int, Meta(ge=8, le=1024, multiple_of=4)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Depth = Annotated[int, Meta(ge=1, le=8)]


class TightArchitecture(Options, frozen=True, kw_only=True, tag="tight"):
    """An option's default is what a model file means by leaving it out; the named models are below."""

    backbone: Annotated[str, Meta(description="A timm model")] = "mobilenetv3_large_100.ra_in1k"
    trim: Annotated[int, Meta(ge=0, le=3, description="Blocks left off the end of a MobileNet or EfficientNet")] = 0
    width: Annotated[Channels, Meta(description="Channels of the pyramid and the head")] = 48
    pyramid_depth: Annotated[Depth, Meta(description="Convolutions on each level, in each direction")] = 1
    tower_convs: Annotated[Depth, Meta(description="Convolutions in each tower")] = 1
    separable: Annotated[bool, Meta(description="Depthwise-separable towers and finest level")] = False
    separable_towers: Annotated[bool, Meta(description="Depthwise-separable towers alone")] = False

    bvr: Annotated[bool, Meta(description="Enrich the candidates from centres and corners")] = True
    keys: Annotated[Count, Meta(description="BVR's keys of each type")] = 32
    point_kernel: Annotated[Literal[1, 3], Meta(description="Side of the point head's convolution")] = 3
    candidates: Annotated[Count, Meta(description="Cells that may become detections; raised for crowded data")] = 256

    sabl: Annotated[bool, Meta(description="Tighten and rescore the surviving boxes")] = True
    side_width: Annotated[Channels, Meta(description="Channels of SABL's stage")] = 32
    buckets: Annotated[int, Meta(ge=2, le=28, description="Buckets for each side")] = 7
    sigma: Annotated[float, Meta(gt=1, le=4, description="How much a box is enlarged to search for its sides")] = 1.4
    soft: Annotated[bool, Meta(description="Blend adjacent buckets; score lower a box that SABL moves far")] = False
    training_boxes: Annotated[Count, Meta(description="Boxes that SABL learns from in each image")] = 12

    score_floor: Annotated[float, Meta(ge=0, lt=1, description="Class scores up to this are dropped")] = 0.005
    nms_iou: Annotated[float, Meta(gt=0, lt=1, description="Overlap above which boxes of a class are merged")] = 0.6
    max_detections: Annotated[Count, Meta(description="The most boxes for one image; raised for crowded data")] = 100

    def idle(self) -> Idle:
        if not self.bvr:
            yield "bvr=false", "keys point_kernel"
        if not self.sabl:
            yield "sabl=false", "side_width buckets sigma soft training_boxes"


# Weights trained with one value of these do not fit another.
SHAPING_OPTIONS = (
    "backbone",
    "trim",
    "width",
    "pyramid_depth",
    "tower_convs",
    "separable",
    "separable_towers",
    "point_kernel",
    "side_width",
    "buckets",
)

_COMMON = TightArchitecture(point_kernel=1, keys=16, candidates=192, soft=True, training_boxes=8)
TIGHT_MODELS = {
    "tight-n": replace(_COMMON, backbone="mobilenetv3_small_100.lamb_in1k", separable=True, bvr=False, side_width=24),
    "tight-s": replace(_COMMON, trim=2, separable_towers=True),
    "tight-l": TightArchitecture(
        backbone="convnext_tiny.fb_in22k_ft_in1k", width=128, pyramid_depth=2, tower_convs=2, side_width=64, soft=True
    ),
}
