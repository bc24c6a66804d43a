"""`tightbox.train`. It refuses what it can before the seconds that importing torch takes."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tightbox.datasets import Dataset, read_dataset, training_splits
from tightbox.errors import TightboxError
from tightbox.model_file import RUN_MODEL
from tightbox.training.options import Options

if TYPE_CHECKING:
    from tightbox.training.run import Run

RUN_FILES = (RUN_MODEL, "metrics.jsonl", "curves.png", "batch.jpg")


def train(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | None = None,
    backbone: str | None = None,
    size: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    start: str | os.PathLike[str] | None = None,
    seed: int = 0,
    validate: bool = True,
    group: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> "Run":
    """Train a detector on `data` and save it as `out/model.safetensors`.

    Args:
        model: A name from `tightbox models`; by default tight-s, or whatever `start` is.
        backbone: A timm model to use in place of the model's own.
        size: The long side that images are scaled to; by default, chosen from the sizes of the objects.
        epochs: Passes over the data. With neither this nor `minutes`, chosen from the dataset's size.
        minutes: Wall-clock time from this call to the saved model.
        batch: Images in a step.
        start: A model to fine-tune, "backbone" for the pretrained backbone alone, or "nothing".
        validate: False never looks at the validation split and cuts no hold-out.
        group: What a hold-out keeps together: "folder", or a regular expression for file names.
        recipe: One of the papers' schedules.
        settings: Options of the architecture or the recipe, as `--set` takes them.
        overwrite: Replace a run that is already in `out`.
    """
    began = time.monotonic()
    options = Options(
        model=model,
        backbone=backbone,
        size=size,
        epochs=epochs,
        minutes=minutes,
        batch=batch,
        start=None if start is None else os.fspath(start),
        seed=seed,
        validate=validate,
        group=group,
        recipe=recipe,
        settings={key: str(value) for key, value in (settings or {}).items()},
    )
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise TightboxError(f"{folder} is a file. Name a folder for the run.")
    if not overwrite and any((folder / name).exists() for name in RUN_FILES):
        raise TightboxError(f"{folder} already holds a run. Choose another --out, or replace it with --overwrite.")
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    training, validation = training_splits(dataset, group=group, validate=validate)

    from tightbox.training.run import run_training

    return run_training(dataset, training, validation, folder, options, device, began)
