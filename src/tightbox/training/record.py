"""What a run is: its options, what was made of them, and its dataset. A resumed run must be the same one."""

import hashlib
import os
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tightbox.architectures import apply_settings
from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.spec import ModelSpec
from tightbox.training.options import Options, flag
from tightbox.training.recipe import Recipe

_FIXED = (
    *("model", "backbone", "size", "tile", "epochs", "minutes", "patience", "batch"),
    *("start", "seed", "validate", "group", "recipe", "settings"),
)
_REMEMBERED = ("format", "images", "voc_origin", "accumulate", "precision", "tensorboard")
_REMEDY = "train anew in another --out, or here with --overwrite instead of --resume"


class Outcome(Struct, frozen=True):
    seconds: float
    images_seen: int


class RunRecord(Struct, frozen=True, kw_only=True):
    options: Options
    spec: ModelSpec
    recipe: Recipe  # with its batch and epochs filled in
    start: str  # a model file, "backbone" or "nothing"
    dataset: dict[str, str]  # see `fingerprint`
    outcome: Outcome | None = None  # once the run is finished


def resumed_options(given: Options, record: RunRecord) -> Options:
    """The run's own options, with those of `given` that may change. Any other that differs is refused."""
    unset, saved = Options(), record.options
    asked = [name for name in given.__struct_fields__ if getattr(given, name) != getattr(unset, name)]
    changes = [change for name in _FIXED if name in asked for change in _changes(name, given, record)]
    if changes:
        raise TightboxError(
            f"The run cannot be resumed with other settings: {'; '.join(changes)}. Leave that out, or {_REMEDY}."
        )
    kept = [*_FIXED, *(name for name in _REMEMBERED if name not in asked)]
    return replace(given, **{name: getattr(saved, name) for name in kept})


def _changes(name: str, given: Options, record: RunRecord) -> list[str]:
    now, then, spec, recipe = getattr(given, name), getattr(record.options, name), record.spec, record.recipe
    if now == then:
        return []
    if name == "validate":
        return ["--no-val was not given"]
    if name == "settings":
        parts = spec.architecture, recipe
        changed = [
            f"--set {key}={value}" for key, value in now.items() if apply_settings({key: value}, *parts) != parts
        ]
        return [f"{setting} is not what the run has" for setting in changed]
    chosen = {
        "model": spec.name,
        "backbone": spec.architecture.backbone,
        "size": spec.preprocessing.long_side,
        "tile": bool(spec.tile) if isinstance(now, bool) else spec.tile,
        "epochs": None if record.options.minutes else recipe.epochs,
        "batch": recipe.batch,
        "start": record.start,
        "seed": record.options.seed or 0,
    }.get(name, then)
    return [] if now == chosen else [f"{flag(name)} is {now}, but was {'not given' if chosen is None else chosen}"]


def fingerprint(dataset: Dataset, train: Split, val: Split | None) -> dict[str, str]:
    """A count and a digest of each part of the data. Folders play no part, so a dataset can be moved."""
    parts = {"classes": _digest(len(dataset.names), repr([dataset.names, dataset.category_ids]).encode())}
    for name, split in (("training", train), ("validation", val)):
        if split is not None:
            files = repr([(file.name, file.stat().st_size) for file in map(Path, split.paths)])
            labels = split.offsets, split.objects.exact_boxes, split.labels, split.crowd
            parts[f"{name} images"] = _digest(len(split), os.fsencode(files), split.sizes.tobytes())
            parts[f"{name} boxes"] = _digest(len(split.labels), *(np.asarray(part).tobytes() for part in labels))
    return parts


def _digest(count: int, *contents: bytes) -> str:
    return f"{count}:{hashlib.sha256(b''.join(contents)).hexdigest()[:16]}"


def differences(then: dict[str, str], now: dict[str, str]) -> str:
    """The parts in which two fingerprints differ, in words."""
    found = []
    for part in {**then, **now}:
        if then.get(part) != now.get(part):
            before, after = (side.get(part, "0").partition(":")[0] for side in (then, now))
            found.append(f"the {part}" if before == after else f"the {part} ({after}, not {before})")
    return ", ".join(found)


def require_same_dataset(record: RunRecord, now: dict[str, str]) -> None:
    if changed := differences(record.dataset, now):
        raise TightboxError(f"The dataset has changed since the run began: {changed}. Restore it, or {_REMEDY}.")
