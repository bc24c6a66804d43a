"""`tightbox evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin
from tightbox.cli.options import Device, Tile, TileSize, Tta, tiling
from tightbox.cli.terminal import image_progress

_MODEL = "A model file, a run's folder, a bundled model, or COCO results from any detector."
_SPLIT = "train, val or test. Default: the one that training validates on."
_GROUP = "What a hold-out keeps together, as in `train`. Default: as the model was trained."
_SAVE = "Keep the model's detections as COCO results, with the dataset's ids."
_CAP = "How many detections of a class to score in an image. Default: 100, or more if an image has more objects."


def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL|RESULTS.json", help=_MODEL)],
    data: Data,
    split: Annotated[str | None, typer.Option(metavar="NAME", help=_SPLIT)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")] = False,
    save_results: Annotated[Path | None, typer.Option(metavar="FILE.json", help=_SAVE)] = None,
    max_detections: Annotated[int | None, typer.Option(metavar="N", help=_CAP)] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    tta: Tta = False,
    device: Device = None,
    group: Annotated[str | None, typer.Option(metavar="RULE", help=_GROUP)] = None,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
) -> None:
    """Score a model or a COCO results file on a dataset."""
    with image_progress("Evaluating") as progress:
        metrics = tightbox.evaluate(
            model,
            data,
            split=split,
            tile=tiling(tile, tile_size),
            tta=tta,
            max_detections=max_detections,
            save_results=save_results,
            group=group,
            format=format,
            images=images,
            voc_origin=voc_origin,
            device=device,
            progress=progress,
        )
    print(json.dumps(metrics.as_dict()) if as_json else metrics)
