"""tightbox import"""

from pathlib import Path
from typing import Annotated

import typer

import tightbox


def import_(
    checkpoint: Annotated[Path, typer.Argument(help="A .pth file of MMDetection or of the RelationNet++ release.")],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    names: Annotated[
        str | None, typer.Option(metavar="coco|FILE", help="Class names, one a line, if the checkpoint has none.")
    ] = None,
    style: Annotated[
        str | None, typer.Option(metavar="pytorch|caffe", help="The backbone's style, if the checkpoint has no config.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option that the checkpoint does not give."),
    ] = None,
) -> None:
    """Convert another library's checkpoint into a tightbox model. Nothing in it is executed."""
    from tightbox.architectures import parse_settings

    overrides = parse_settings(settings or [])
    spec = tightbox.import_checkpoint(checkpoint, out, names=names, style=style, settings=overrides)
    print(f"{out}: {spec.name} on {spec.architecture.backbone}, {len(spec.names)} classes")
