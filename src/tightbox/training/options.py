"""What the user asked of a run, before anything is chosen for them."""

import math

from msgspec import Struct

from tightbox.errors import TightboxError
from tightbox.inference.plan import SMALLEST_TILE

SMALLEST_SIZE, LARGEST_SIZE = 64, 4096
PRECISIONS = ("auto", "fp32", "bf16", "fp16")
GIGABYTE = 2**30

_FLAGS = {"start": "--from", "validate": "--no-val", "settings": "--set"}


class Options(Struct, frozen=True, kw_only=True):
    """The keyword arguments of `tightbox.train`, which describes them."""

    model: str | None = None
    backbone: str | None = None
    size: int | None = None
    tile: bool | int | None = None
    epochs: int | None = None
    minutes: float | None = None
    patience: int | None = None
    batch: int | None = None
    start: str | None = None
    seed: int | None = None
    validate: bool = True
    group: str | None = None
    recipe: str | None = None
    settings: dict[str, str] = {}

    format: str | None = None
    images: str | None = None
    voc_origin: int = 0
    accumulate: int | None = None
    precision: str | None = None
    tensorboard: bool = False

    device: str | None = None
    devices: int | None = None
    compile: bool = False
    workers: int | None = None
    cache_gb: float = 1.0
    checkpoint_minutes: float = 5.0

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise TightboxError("Give --epochs or --minutes, not both.")
        for name in ("epochs", "minutes", "patience", "batch", "accumulate", "devices"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise TightboxError(f"{flag(name)} is {value}. Give a number above zero.")
        for name in ("seed", "workers", "cache_gb", "checkpoint_minutes"):
            if (value := getattr(self, name)) is not None and not 0 <= value < 2**63:
                raise TightboxError(f"{flag(name)} is {value}. Give zero or more, and less than 2**63.")
        if self.size is not None and not SMALLEST_SIZE <= self.size <= LARGEST_SIZE:
            raise TightboxError(f"--size is {self.size}. Give a long side of {SMALLEST_SIZE} to {LARGEST_SIZE} pixels.")
        if not isinstance(self.tile, bool | None) and self.tile < SMALLEST_TILE:
            raise TightboxError(f"A tile of {self.tile} pixels is too small. Give at least {SMALLEST_TILE}.")
        if self.precision not in (None, *PRECISIONS):
            raise TightboxError(f"--precision is {self.precision!r}. Choose from: {', '.join(PRECISIONS)}.")
        if self.patience and not self.validate:
            raise TightboxError("--patience watches the validation AP, so it cannot go with --no-val.")


def flag(name: str) -> str:
    """How an option is spelled on the command line."""
    return _FLAGS.get(name, "--" + name.replace("_", "-"))
