"""What the user asked of a run, before anything is chosen for them."""

from dataclasses import dataclass, field

from tightbox.errors import TightboxError

SMALLEST_SIZE, LARGEST_SIZE = 64, 4096


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `tightbox.train`, which describes them."""

    model: str | None = None
    backbone: str | None = None
    size: int | None = None
    epochs: int | None = None
    minutes: float | None = None
    batch: int | None = None
    start: str | None = None
    seed: int = 0
    validate: bool = True
    group: str | None = None
    recipe: str | None = None
    settings: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise TightboxError("Give --epochs or --minutes, not both.")
        for name in ("epochs", "minutes", "batch"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise TightboxError(f"--{name} is {value}. Give a number above zero.")
        if self.size is not None and not SMALLEST_SIZE <= self.size <= LARGEST_SIZE:
            raise TightboxError(f"--size is {self.size}. Give a long side of {SMALLEST_SIZE} to {LARGEST_SIZE} pixels.")
        if self.seed < 0:
            raise TightboxError(f"--seed is {self.seed}. Give zero or more.")
