"""`tightbox export`."""

from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Format, Images, VocOrigin
from tightbox.cli.terminal import image_progress

_OUT = "An .onnx file, or an .xml file for OpenVINO, whose weights go in a .bin beside it."
_INT8 = "Quantize, calibrating on this dataset, as far as costs at most 1 AP and 2 AP90 on it."
_SIZE = "The long side that images are scaled to. Default: the model's own."


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, a run's folder or a bundled model.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx|FILE.xml", help=_OUT)],
    int8: Annotated[Path | None, typer.Option("--int8", metavar="DATA", help=_INT8)] = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help=_SIZE)] = None,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
) -> None:
    """Write a model for ONNX Runtime or OpenVINO, and compare it with its source."""
    data = None if int8 is None else tightbox.read_dataset(int8, format=format, images=images, voc_origin=voc_origin)
    with image_progress("Scoring", wanted=data is not None) as progress:
        exported = tightbox.export(model, out, int8=data, size=size, progress=progress)
    print(exported)
