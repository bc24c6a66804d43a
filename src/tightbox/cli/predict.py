"""`tightbox predict`."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.options import Device, Float32, Tile, TileSize, Tta, tiling
from tightbox.cli.terminal import image_progress
from tightbox.errors import TightboxError

logger = logging.getLogger(__name__)

_OUT = "A .json or .csv file, or a folder for YOLO text. Default: standard output."
_FORMAT = "json, csv, coco, yolo or yolo-scores. Default: by the name given to --out."
_IDS = "Write COCO results with the image and category ids of this dataset or COCO file."
_THRESHOLD = "The lowest score kept, from 0 to 1. Default: the model's own; COCO results keep every box."
_DRAW = "Save pictures and videos with the boxes drawn."
_VIDEOS = "Also take the videos in a folder or pattern that has images."


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, a run's folder or a bundled model.")],
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help="Images, videos, folders or patterns.")],
    out: Annotated[Path | None, typer.Option(metavar="PATH", help=_OUT)] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help=_FORMAT)] = None,
    ids: Annotated[Path | None, typer.Option(metavar="DATA", help=_IDS)] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help=_DRAW)] = None,
    threshold: Annotated[float | None, typer.Option(metavar="T", help=_THRESHOLD)] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    tta: Tta = False,
    videos: Annotated[bool, typer.Option("--videos", help=_VIDEOS)] = False,
    stride: Annotated[int, typer.Option(metavar="N", help="Look at every Nth frame of a video.")] = 1,
    device: Device = None,
    float32: Float32 = False,
) -> None:
    """Find objects in images and videos."""
    # One message of ours names a damaged video, where these two would print a line for each frame.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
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
            videos=videos,
            stride=stride,
            device=device,
            float32=float32,
            progress=progress,
        )
    saved = " and ".join(str(path) for path in (out, draw) if path)
    read = [f"Images: {report.images}."] if report.images else []
    read += [f"Videos: {report.videos}. Frames: {report.frames}."] if report.videos else []
    logger.info("%s Boxes: %d.%s", " ".join(read), report.boxes, f" Saved to {saved}." if saved else "")
    if failed := len(report.failures):
        from tightbox.inference.sources import is_video

        if report.videos or any(map(is_video, report.failures)):
            raise TightboxError(f"{failed} of the files could not be read to the end; they are named above.")
        raise TightboxError(f"{failed} of {report.images + failed} images could not be read; they are named above.")
