"""`tightbox train`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.data_options import Data, Format, Images, VocOrigin
from tightbox.cli.options import Device, tiling

_MODEL = "A name from `tightbox models`. Default: tight-s."
_SIZE = "The long side that images are scaled to. Default: chosen from the sizes of the objects."
_TILE = "Learn from tiles of large images, at their own resolution. The model then predicts in tiles too."
_TILE_SIZE = "Tile with this side, in the image's pixels. Default: the size."
_PATIENCE = "Stop after this many epochs without a better AP, and keep the best weights."
_FROM = "A model to fine-tune, `backbone` for the pretrained backbone alone, or `nothing`."
_SEED = "Seeds the weights and the augmentation. Default: 0."
_GROUP = "What a hold-out keeps together: `folder`, or a regular expression for file names."
_RECIPE = "One of the papers' schedules: coco-1x, coco-1.5x-ms, coco-2x-ms or coco-20e-ms."
_SET = "An option of the architecture or the recipe. May be repeated."
_DEVICES = "Share the work between this many GPUs, or CPU processes."
_ACCUMULATE = "Take each batch in this many passes, to save memory."
_PRECISION = "fp32, bf16, fp16 or auto, which is half precision on a GPU."
_WORKERS = "Processes that load images for each device. Default: threads on a CPU, up to 12 for a GPU."


def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model, its log and pictures.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help=_MODEL)] = None,
    backbone: Annotated[str | None, typer.Option(metavar="TIMM_NAME", help="Replace the model's backbone.")] = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help=_SIZE)] = None,
    tile: Annotated[bool | None, typer.Option("--tile/--no-tile", help=_TILE, show_default=False)] = None,
    tile_size: Annotated[int | None, typer.Option(metavar="PX", help=_TILE_SIZE)] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Wall-clock time to the saved model.")] = None,
    patience: Annotated[int | None, typer.Option(metavar="N", help=_PATIENCE)] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Images in a step, over all devices.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="MODEL", help=_FROM)] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help=_SEED)] = None,
    no_val: Annotated[bool, typer.Option("--no-val", help="Never look at the validation split.")] = False,
    group: Annotated[str | None, typer.Option(metavar="RULE", help=_GROUP)] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help=_RECIPE)] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET)] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in RUN, if there is one.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")] = False,
    format: Format = None,
    images: Images = None,
    voc_origin: VocOrigin = 0,
    device: Device = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help=_DEVICES)] = None,
    accumulate: Annotated[int | None, typer.Option(metavar="N", help=_ACCUMULATE)] = None,
    precision: Annotated[str | None, typer.Option(metavar="NAME", help=_PRECISION)] = None,
    compile: Annotated[bool, typer.Option("--compile", help="Use torch.compile. It is slow to start.")] = False,
    workers: Annotated[int | None, typer.Option(metavar="N", help=_WORKERS)] = None,
    cache_gb: Annotated[float, typer.Option(metavar="GB", help="Memory for decoded images.")] = 1.0,
    checkpoint_minutes: Annotated[float, typer.Option(metavar="M", help="Longest time between checkpoints.")] = 5.0,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also log to RUN/tensorboard.")] = False,
) -> None:
    """Train a detector on a dataset."""
    from tightbox.architectures import parse_settings

    run = tightbox.train(
        data,
        out,
        model=model,
        backbone=backbone,
        size=size,
        tile=tiling(tile, tile_size),
        epochs=epochs,
        minutes=minutes,
        patience=patience,
        batch=batch,
        start=start,
        seed=seed,
        validate=not no_val,
        group=group,
        recipe=recipe,
        settings=parse_settings(settings or []),
        resume=resume,
        overwrite=overwrite,
        format=format,
        images=images,
        voc_origin=voc_origin,
        device=device,
        devices=devices,
        accumulate=accumulate,
        precision=precision,
        compile=compile,
        workers=workers,
        cache_gb=cache_gb,
        checkpoint_minutes=checkpoint_minutes,
        tensorboard=tensorboard,
    )
    if run.is_leader:
        if run.metrics:
            print(run.metrics)
        print(f"Saved {run.model_path} after {run.seconds:.0f} s.", file=sys.stderr)
