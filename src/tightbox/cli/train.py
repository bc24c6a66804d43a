"""`tightbox train`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import tightbox
from tightbox.cli.options import Device
from tightbox.errors import TightboxError

_MODEL = "A name from `tightbox models`. Default: tight-s."
_SIZE = "The long side that images are scaled to. Default: chosen from the sizes of the objects."
_FROM = "A model to fine-tune, `backbone` for the pretrained backbone alone, or `nothing`."
_GROUP = "What a hold-out keeps together: `folder`, or a regular expression for file names."
_SET = "An option of the architecture or the recipe. May be repeated."


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The dataset's folder, or its main file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model, its log and pictures.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help=_MODEL)] = None,
    backbone: Annotated[str | None, typer.Option(metavar="TIMM_NAME", help="Replace the model's backbone.")] = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help=_SIZE)] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Wall-clock time to the saved model.")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Images in a step.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="MODEL", help=_FROM)] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the weights and the augmentation.")] = 0,
    no_val: Annotated[bool, typer.Option("--no-val", help="Never look at the validation split.")] = False,
    group: Annotated[str | None, typer.Option(metavar="RULE", help=_GROUP)] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="One of the papers' schedules.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET)] = None,
    device: Device = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")] = False,
) -> None:
    """Train a detector on a dataset."""
    run = tightbox.train(
        data,
        out,
        model=model,
        backbone=backbone,
        size=size,
        epochs=epochs,
        minutes=minutes,
        batch=batch,
        start=start,
        seed=seed,
        validate=not no_val,
        group=group,
        recipe=recipe,
        settings=dict(map(_split_setting, settings or [])),
        device=device,
        overwrite=overwrite,
    )
    if run.metrics:
        print(run.metrics)
    print(f"Saved {run.model_path} after {run.seconds:.0f} s.", file=sys.stderr)


def _split_setting(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise TightboxError(f"--set {setting} has no value. Write it as KEY=VALUE.")
    return key.strip(), value.strip()
