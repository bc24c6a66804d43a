"""`tightbox evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin
from tightbox.cli.options import Device, Float32, Tile, TileSize, Tta, tiling
from tightbox.cli.terminal import image_progress

_MODEL = "A model file, a run's folder, a bundled model, or COCO results from any detector."
_SPLIT = "train, val or test. Default: the one that training validates on."
_GROUP = "What a hold-out keeps together, as in `train`. Default: as the model was trained."
_SAVE = "Keep the model's detections as COCO results, with the dataset's ids."
_REPORT = "Also write a page with charts, mistakes and the worst images. It works offline."
_RECALL = "Choose the threshold for this recall, from 0 to 1. Default: for the best F1."
_PRECISION = "Choose the threshold for this precision, from 0 to 1."
_THRESHOLD = "Measure at this threshold instead of choosing one; `model` is the model's own."
_SAVE_THRESHOLDS = "Write the thresholds into the model's file, for `predict` and later exports."
_CAP = "How many detections of a class to score in an image. Default: 100, or more if an image has more objects."


def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL|RESULTS.json", help=_MODEL)],
    data: Data,
    split: Annotated[str | None, typer.Option(metavar="NAME", help=_SPLIT)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help=_REPORT)] = None,
    recall: Annotated[float | None, typer.Option(metavar="R", help=_RECALL)] = None,
    precision: Annotated[float | None, typer.Option(metavar="P", help=_PRECISION)] = None,
    threshold: Annotated[str | None, typer.Option(metavar="T|model", help=_THRESHOLD)] = None,
    by_class: Annotated[bool, typer.Option("--by-class", help="Choose a threshold for each class.")] = False,
    save_thresholds: Annotated[bool, typer.Option("--save-thresholds", help=_SAVE_THRESHOLDS)] = False,
    save_results: Annotated[Path | None, typer.Option(metavar="FILE.json", help=_SAVE)] = None,
    max_detections: Annotated[int | None, typer.Option(metavar="N", help=_CAP)] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    tta: Tta = False,
    device: Device = None,
    float32: Float32 = False,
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
            report=report,
            recall=recall,
            precision=precision,
            threshold=_threshold(threshold),
            by_class=by_class,
            save_thresholds=save_thresholds,
            tile=tiling(tile, tile_size),
            tta=tta,
            max_detections=max_detections,
            save_results=save_results,
            group=group,
            format=format,
            images=images,
            voc_origin=voc_origin,
            device=device,
            float32=float32,
            progress=progress,
        )
    print(json.dumps(metrics.as_dict()) if as_json else metrics)


def _threshold(text: str | None) -> float | Literal["model"] | None:
    if text is None:
        return None
    try:
        return "model" if text == "model" else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is neither a number nor `model`.", param_hint="--threshold") from None
