"""Options of every command that reads a dataset."""

from pathlib import Path
from typing import Annotated

import typer

_FORMAT = "The labels to read, of several: coco, yolo, voc, cvat, label-studio, labelme, via, createml or csv."
_IMAGES = "The folder of the images, where they lie away from the labels."
_ORIGIN = "1 for Pascal VOC files that count pixels from 1, as the challenge's own do."

Data = Annotated[Path, typer.Argument(metavar="DATA", help="The dataset's folder, or its main file.")]
Format = Annotated[str | None, typer.Option(metavar="NAME", help=_FORMAT)]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help=_IMAGES)]
VocOrigin = Annotated[int, typer.Option(metavar="0|1", min=0, max=1, help=_ORIGIN)]
