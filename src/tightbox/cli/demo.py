"""`tightbox demo`."""

from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.options import Device


def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: tightbox-demo.")] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="How long to train.")] = 1.0,
    device: Device = None,
) -> None:
    """Draw a small dataset, train on it, and picture the predictions."""
    print(tightbox.demo(out, minutes=minutes, device=device).metrics)
