"""`tightbox check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin
from tightbox.cli.terminal import image_progress

_SIZE = "The long side that training will use, to measure boxes against. Default: 640."
_SHEET = "Save a contact sheet of the images with their boxes drawn."


def check(
    data: Data,
    size: Annotated[int | None, typer.Option(metavar="PX", help=_SIZE)] = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Check only this split.")] = None,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE.jpg", help=_SHEET)] = None,
    list_all: Annotated[bool, typer.Option("--all", help="List every problem, not ten of each kind.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every problem.")] = False,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
) -> None:
    """Report what a dataset holds and what is wrong with it. The exit status is 1 if it has errors."""
    with image_progress("Checking") as progress:
        report = tightbox.check_dataset(
            data,
            size=size,
            splits=split,
            sheet=sheet,
            progress=progress,
            format=format,
            images=images,
            voc_origin=voc_origin,
        )
    print(json.dumps(report.as_dict()) if as_json else report.as_text(None if list_all else 10))
    if report.errors:
        raise typer.Exit(1)
