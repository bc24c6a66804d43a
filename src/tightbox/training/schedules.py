"""The papers' schedules, as `--recipe` names them."""

from typing import NamedTuple

from tightbox.architectures import Architecture
from tightbox.architectures.papers import TwoStageArchitecture
from tightbox.errors import TightboxError
from tightbox.training.recipe import Recipe

TESTED_SHORT_SIDE = 800  # what the schedules' short sides are relative to
PAPERS_BATCH = 16


class _Schedule(NamedTuple):
    epochs: int
    drops: tuple[int, int]  # epochs after which the rate falls tenfold
    short_sides: tuple[int, int]


SCHEDULES = {
    "coco-1x": _Schedule(12, (8, 11), (800, 800)),
    "coco-1.5x-ms": _Schedule(18, (12, 16), (640, 800)),  # the SABL paper gives no drops; these are 1x's, stretched
    "coco-2x-ms": _Schedule(24, (16, 22), (640, 800)),
    "coco-20e-ms": _Schedule(20, (16, 19), (400, 1200)),
}
OWN_SCHEDULES = {"relationnet++": "coco-20e-ms"}


def paper_recipe(name: str, architecture: Architecture, short_side: int, from_nothing: bool) -> Recipe:
    """The named schedule, for a model that is tested at `short_side`. Random weights are never frozen."""
    if name not in SCHEDULES:
        raise TightboxError(f"There is no recipe called {name!r}. Choose from: {', '.join(SCHEDULES)}.")
    epochs, drops, short_sides = SCHEDULES[name]
    least, most = (round(side * short_side / TESTED_SHORT_SIDE) for side in short_sides)
    return Recipe(
        epochs=epochs,
        batch=PAPERS_BATCH,
        optimizer="sgd",
        rate=0.02 if isinstance(architecture, TwoStageArchitecture) else 0.01,
        backbone_rate=1.0,
        weight_decay=1e-4,
        warmup_steps=500,
        drops=tuple(drop / epochs for drop in drops),
        clip_norm=0.0,
        average=False,
        frozen_stride=0 if from_nothing else 4,
        frozen_norms="none" if from_nothing else "backbone",
        frozen_depthwise=False,
        short_sides=(least, most),
        mosaic=0.0,
        least_zoom=1.0,
        most_zoom=1.0,
        color=0.0,
        balance=0.0,
        calm=0.0,
    )
