"""Everything needed to use a set of weights, as stored in a model file's metadata."""

from msgspec import Struct

from tightbox.architectures import Architecture, PaperArchitecture, architecture_for

FORMAT_VERSION = 1
DEFAULT_THRESHOLD = 0.3


class Preprocessing(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How an RGB image becomes the network's input.

    The image is scaled, up or down, to the largest size within `long_side` and `short_side`, then padded at
    the right and bottom to a multiple of `multiple`. The network itself applies `bgr`, `mean` and `std`.
    """

    long_side: int
    short_side: int | None = None
    multiple: int = 32
    antialias: bool = True  # False is plain bilinear at any scale, as MMDetection resizes
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[float, float, float] = (58.395, 57.12, 57.375)
    bgr: bool = False


class ModelSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    name: str
    architecture: Architecture
    names: tuple[str, ...]
    category_ids: tuple[int, ...]  # the dataset's own id for each class
    preprocessing: Preprocessing
    threshold: float = DEFAULT_THRESHOLD
    class_thresholds: tuple[float, ...] | None = None  # one for each name; they take the place of `threshold`
    tile: int | None = None  # side of a tile in the image's own pixels, for a model trained on tiles
    hold_out_group: str | None = None  # the `--group` by which training cut its hold-out
    mirrored: bool = True  # whether it learnt from mirror images too; if not, `tta` shows it none

    def __post_init__(self) -> None:
        if self.class_thresholds is not None and len(self.class_thresholds) != len(self.names):
            raise ValueError(f"{len(self.class_thresholds)} thresholds for {len(self.names)} classes")


def default_preprocessing(name: str) -> Preprocessing:
    """How the named model takes its images. The papers' models resize as MMDetection does."""
    if isinstance(architecture_for(name), PaperArchitecture):
        return Preprocessing(long_side=1333, short_side=800, antialias=False)
    return Preprocessing(long_side=384)
