"""`tightbox predict`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.options import Device, Tile, TileSize, Tta, tiling
from tightbox.cli.terminal import image_progress
from tightbox.errors import TightboxError

logger = logging.getLogger(__name__)

_OUT = "A .json or .csv file, or a folder for YOLO text. Default: standard output."
_FORMAT = "json, csv, coco, yolo or yolo-scores. Default: by the name given to --out."
_IDS = "Write COCO results with the image and category ids of this dataset or COCO file."
_THRESHOLD = "The lowest score kept, from 0 to 1. Default: the model's own; COCO results keep every box."


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, a run's folder or a bundled model.")],
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help="Images, folders or patterns.")],
    out: Annotated[Path | None, typer.Option(metavar="PATH", help=_OUT)] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help=_FORMAT)] = None,
    ids: Annotated[Path | None, typer.Option(metavar="DATA", help=_IDS)] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Save pictures with the boxes drawn.")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="T", help=_THRESHOLD)] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    tta: Tta = False,
    device: Device = None,
) -> None:
    """Find objects in images."""
    # Results that scroll by in the terminal would tear the bar.
    with image_progress("Predicting", wanted=out is not None or not sys.stdout.isatty()) as progress:
        report = tightbox.predict(
            model,
            sources,
            out=out,
            format=format,
            ids=ids,
            draw=draw,
            threshold=threshold,
            tile=tiling(tile, tile_size),
            tta=tta,
            device=device,
            progress=progress,
        )
    saved = " and ".join(str(path) for path in (out, draw) if path)
    logger.info("Images: %d. Boxes: %d.%s", report.images, report.boxes, f" Saved to {saved}." if saved else "")
    if report.failures:
        total = report.images + len(report.failures)
        raise TightboxError(f"{len(report.failures)} of {total} images could not be read; they are named above.")
