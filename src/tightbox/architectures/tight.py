"""The shape of a `tight` model."""

from msgspec import Struct


class TightArchitecture(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="tight"):
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    width: int = 64
    pyramid_depth: int = 1
    bottom_up: bool = True
    separable: int = 0
    separable_towers: bool = False
    shared_convs: int = 0
    tower_convs: int = 1

    bvr: bool = True
    keys: int = 32
    heads: int = 4
    candidates: int = 256

    sabl: bool = True
    side_width: int = 32
    side_convs: int = 2
    roi_size: int = 14
    oversample: int = 2
    upsample: int = 1
    sigma: float = 1.4
    training_boxes: int = 12
    side_weight: float = 0.25
    point_weight: float = 0.1
    per_object: int = 10
    passes: int = 1

    score_floor: float = 0.005
    nms_iou: float = 0.6
    max_detections: int = 100


TIGHT_MODELS = {
    "tight-n": TightArchitecture(backbone="mobilenetv4_conv_small.e2400_r224_in1k", width=32, side_width=24),
    "tight-s": TightArchitecture(),
    "tight-l": TightArchitecture(backbone="convnext_tiny.fb_in22k_ft_in1k", width=128, tower_convs=2, side_width=64),
}
