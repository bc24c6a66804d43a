"""`tightbox explain`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.options import Device, Tile, TileSize, tiling

logger = logging.getLogger(__name__)

_BOX = "Show this box up close, by its number in the picture. May be repeated. Default: the best four."
_THRESHOLD = "The lowest score kept, from 0 to 1. Default: the model's own."


def explain(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, a run's folder or a bundled model.")],
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="One image.")],
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="Where to save the picture.")],
    box: Annotated[list[int] | None, typer.Option(metavar="N", help=_BOX)] = None,
    threshold: Annotated[float | None, typer.Option(metavar="T", help=_THRESHOLD)] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    device: Device = None,
) -> None:
    """Draw why each box is where it is: SABL's buckets and BVR's keys."""
    explanation = tightbox.explain(
        model, image, out=out, boxes=box or None, threshold=threshold, tile=tiling(tile, tile_size), device=device
    )
    logger.info("Boxes: %d. Saved the picture as %s.", len(explanation.detections), out)
