"""Options that several commands share."""

from typing import Annotated

import typer

from tightbox.errors import TightboxError

Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda, cuda:1, mps... Default: the best one at hand.")
]
Float32 = Annotated[bool, typer.Option("--float32", help="On a GPU, do without half precision, to match a CPU.")]
Tile = Annotated[
    bool | None,
    typer.Option(
        "--tile/--no-tile",
        help="Look at large images in overlapping tiles. Default: only if the model was trained on tiles.",
        show_default=False,
    ),
]
TileSize = Annotated[
    int | None, typer.Option(metavar="PX", help="Tile with this side, in the image's pixels. Default: the model's own.")
]
Tta = Annotated[bool, typer.Option("--tta", help="Also look at other scales and mirror images, and merge. Slower.")]


def tiling(tile: bool | None, tile_size: int | None) -> bool | int | None:
    """The two options as the one `tile` argument of the Python functions."""
    if tile is False and tile_size is not None:
        raise TightboxError("--no-tile and --tile-size contradict each other. Give one of them.")
    return tile if tile_size is None else tile_size
