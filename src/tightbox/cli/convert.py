"""`tightbox convert`."""

from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin


def convert(
    data: Data,
    to: Annotated[str, typer.Option(metavar="coco|yolo|voc", help="The format to write.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, outside the dataset.")],
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Do not copy the images.")] = False,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
) -> None:
    """Write a dataset as COCO, YOLO or Pascal VOC."""
    folder = tightbox.convert_dataset(
        data, to, out, copy_images=not labels_only, voc_origin=voc_origin, format=format, images=images
    )
    print(folder)
