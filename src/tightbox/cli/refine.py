"""`tightbox refine`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin
from tightbox.cli.options import Device
from tightbox.cli.terminal import image_progress
from tightbox.errors import TightboxError

logger = logging.getLogger(__name__)

_MODEL = "A tight model: a file, a run's folder or an export. Default: the bundled one."
_RESULTS = "Tighten these COCO results instead of the labels. DATA is their dataset, or their images' folder."
_MARGIN = "Pad every side: by a share of the box if under 1 (0.05), else by pixels (4)."
_SPLIT = "Tighten only this split; or the split that --results are of. Default: all; for results, val or else test."


def refine(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, outside the dataset.")],
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=_MODEL)] = None,
    results: Annotated[Path | None, typer.Option(metavar="RESULTS.json", help=_RESULTS)] = None,
    margin: Annotated[float, typer.Option(metavar="M", help=_MARGIN, show_default=False)] = 0.0,
    split: Annotated[str | None, typer.Option(metavar="NAME", help=_SPLIT)] = None,
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Do not copy the images.")] = False,
    device: Device = None,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
) -> None:
    """Tighten a dataset's labels, or another detector's results."""
    with image_progress("Refining") as progress:
        done = tightbox.refine(
            data,
            out,
            model=model,
            results=results,
            margin=margin,
            split=split,
            copy_images=not labels_only,
            format=format,
            images=images,
            voc_origin=voc_origin,
            device=device,
            progress=progress,
        )
    alone = f" Left alone: {done.left_alone} crowds, difficult objects and other shapes." if done.left_alone else ""
    logger.info(
        "Moved %d of %d boxes in %d images.%s Review: %s", done.moved, done.boxes, done.images, alone, done.page
    )
    print(done.path)
    if done.failures:
        raise TightboxError(f"The boxes of {len(done.failures)} unreadable images stay as they were.")
