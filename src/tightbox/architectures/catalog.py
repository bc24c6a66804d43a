"""Every model's name."""

from difflib import get_close_matches
from itertools import product
from typing import Any

from msgspec.structs import replace

from tightbox.architectures.papers import ATSS, FCOS, RetinaNet, TwoStageArchitecture
from tightbox.architectures.parts import DenseBVR, DenseSABL, RoIBVR, RoISABL
from tightbox.architectures.tight import TIGHT_MODELS, TightArchitecture
from tightbox.errors import TightboxError

Architecture = TightArchitecture | RetinaNet | FCOS | ATSS | TwoStageArchitecture


def _dense(sigma: float) -> dict[str, dict[str, Any]]:
    return {"nl": {"non_local": True}, "sabl": {"sabl": DenseSABL(sigma=sigma)}, "bvr": {"bvr": DenseBVR()}}


def _two_stage(*sigma: float) -> dict[str, dict[str, Any]]:
    return {
        "nl": {"non_local": True},
        "orm": {"relation": True},
        "sabl": {"sabl": RoISABL(sigma=sigma), "class_boxes": False},
        "bvr": {"bvr": RoIBVR(geometry_width=64)},
    }


# Each base, and what each of its suffixes changes. On FCOS and ATSS, sigma lets the buckets reach 9 and 10 strides.
_BASES: dict[str, tuple[Architecture, dict[str, dict[str, Any]]]] = {
    "retinanet": (RetinaNet(p6_from="backbone", norm=False), _dense(3.0)),
    "fcos": (FCOS(p7_relu=True, nms_iou=0.6), _dense(4.5)),
    "atss": (ATSS(nms_iou=0.6), _dense(2.5)),
    "faster-rcnn": (TwoStageArchitecture(class_boxes=True), _two_stage(1.7)),
    "cascade-rcnn": (TwoStageArchitecture(stage_ious=(0.5, 0.6, 0.7)), _two_stage(1.7, 1.5, 1.3)),
}


def _models() -> dict[str, Architecture]:
    models: dict[str, Architecture] = dict(TIGHT_MODELS)
    for base, (plain, suffixes) in _BASES.items():
        choices = [
            [s for s, on in zip(suffixes, flags, strict=True) if on] for flags in product((0, 1), repeat=len(suffixes))
        ]
        for chosen in sorted(choices, key=len):
            changes = {key: value for suffix in chosen for key, value in suffixes[suffix].items()}
            models["-".join([base, *chosen])] = replace(plain, **changes)
    models["relationnet++"] = replace(models["atss-bvr"], backbone="resnext101_64x4d.gluon_in1k", deformable=True)
    return models


_MODELS = _models()
MODEL_NAMES = tuple(_MODELS)


def architecture_for(name: str) -> Architecture:
    if name not in _MODELS:
        words = sorted(name.lower().replace("_", "-").split("-"))
        close = [known for known in MODEL_NAMES if sorted(known.split("-")) == words]
        close = close or get_close_matches(name.lower(), MODEL_NAMES, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise TightboxError(
            f"There is no model called {name!r}.{hint} Choose {', '.join(TIGHT_MODELS)}, relationnet++, or one of "
            f"{', '.join(_BASES)} followed by any of -nl, -orm (two-stage only), -sabl and -bvr, in that order. "
            "`tightbox models` lists them all."
        )
    return _MODELS[name]
