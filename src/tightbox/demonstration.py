"""`tightbox.demo`: the whole product on a dataset that it draws itself."""

import itertools
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tightbox.api import predict
from tightbox.errors import TightboxError
from tightbox.training.api import train
from tightbox.training.drawn_shapes import WIDTH, draw_dataset

if TYPE_CHECKING:
    from tightbox.training.run import Run

logger = logging.getLogger(__name__)


def demo(out: str | os.PathLike[str] | None = None, *, minutes: float = 1.0, device: str | None = None) -> "Run":
    """Draw shapes into `out/data`, train into `out/run`, and picture the predictions in `out/predictions`.

    `out` must be new or empty. By default it is `tightbox-demo`, numbered if that is taken.
    """
    folder = Path(out).expanduser() if out else _unused_folder()
    if folder.exists() and any(folder.iterdir()):
        raise TightboxError(f"{folder} is not empty. Choose another --out.")
    draw_dataset(folder / "data")
    run = train(folder / "data", folder / "run", size=WIDTH, minutes=minutes, device=device)
    pictures = folder / "predictions"
    predict(run.model_path, folder / "data" / "val", out=folder / "predictions.json", draw=pictures, device=device)
    logger.info("The model is %s, and pictures of its predictions are in %s.", run.model_path, pictures)
    return run


def _unused_folder() -> Path:
    names = itertools.chain(["tightbox-demo"], (f"tightbox-demo-{number}" for number in itertools.count(2)))
    return next(folder for folder in map(Path, names) if not folder.exists())
