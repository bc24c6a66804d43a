"""The shape of a `tight` model."""

from msgspec import Struct


class TightArchitecture(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="tight"):
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    score_floor: float = 0.005
    max_detections: int = 100
