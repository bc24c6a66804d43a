"""The options of SABL and BVR. docs/options.md says which table of the papers each one reproduces."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

KeyKind = Literal["center", "corners", "none"]
Idle = Iterator[tuple[str, str]]


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def idle(self) -> Idle:
        """Each setting that leaves other options without effect, and their names. `--set` refuses to change those."""
        yield from ()


class _SABL(Options, frozen=True, kw_only=True):
    bucketing: Annotated[bool, Meta(description="Localize with buckets; false regresses the four boundaries")] = True
    rescoring: Annotated[
        bool | None, Meta(description="Multiply scores by the bucket confidence; auto does wherever there are buckets")
    ] = None
    fine_regression: Annotated[bool, Meta(description="Add an offset to the chosen bucket's centreline")] = True
    target: Annotated[
        Literal["sides", "center"], Meta(description="What the buckets find; with the centre, sizes are regressed")
    ] = "sides"
    ignore_neighbor: Annotated[
        bool, Meta(description="Leave the second nearest bucket out of the classification loss")
    ] = True
    top_k: Annotated[int, Meta(ge=1, le=3, description="How many of the nearest buckets learn an offset")] = 2

    def __post_init__(self) -> None:
        if self.rescoring and not self.bucketing:
            raise ValueError("sabl.rescoring=true needs buckets. Choose false or auto, or keep sabl.bucketing.")

    def idle(self) -> Idle:
        if not self.bucketing:
            yield "sabl.bucketing=false", "fine_regression target ignore_neighbor top_k buckets sigma"
        if not self.fine_regression:
            yield "sabl.fine_regression=false", "top_k"


class DenseSABL(_SABL, frozen=True, kw_only=True):
    sigma: Annotated[float, Meta(gt=1, le=16, description="The buckets cover the anchor enlarged this much")] = 3.0
    buckets: Annotated[int, Meta(ge=2, le=64, description="Buckets for each side")] = 7
    loss_weight: Annotated[float, Meta(gt=0, description="Weight of the localization losses")] = 1.5


class RoISABL(_SABL, frozen=True, kw_only=True):
    sigma: Annotated[
        tuple[Annotated[float, Meta(gt=1, le=16)], ...],
        Meta(description="The buckets cover the proposal enlarged this much, one value a stage"),
    ] = (1.7,)
    loss_weight: Annotated[float, Meta(gt=0, description="Weight of the localization losses")] = 1.0
    iterations: Annotated[int, Meta(ge=1, le=8, description="Times that prediction localizes each final box")] = 1
    side_aware: Annotated[
        bool, Meta(description="Localize from side-aware features; false uses the fully connected layers")
    ] = True
    pooling: Annotated[
        Literal["attention", "max", "mean"], Meta(description="How a region is reduced to one row and one column")
    ] = "attention"
    convs_2d: Annotated[int, Meta(ge=0, le=8, description="3x3 convolutions before that pooling")] = 2
    convs_1d: Annotated[int, Meta(ge=0, le=8, description="Length-3 convolutions after it")] = 1
    upsampled: Annotated[
        int, Meta(ge=3, le=128, description="Buckets across a region, half for each side; a multiple of roi_size")
    ] = 14

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side_aware and self.bucketing and self.target == "center":
            raise ValueError("Side-aware features cannot find the centre. Add sabl.side_aware=false, or keep sides.")

    def idle(self) -> Idle:
        yield from super().idle()
        if not self.side_aware:
            yield "sabl.side_aware=false", "pooling convs_2d convs_1d"
            if not self.bucketing:
                yield "neither side-aware features nor buckets", "upsampled"


_GEOMETRY_OPTIONS = "class_subpixel box_subpixel geometry_width log_geometry map_size unit unit_pixels one_map"
_ATTENTION_OPTIONS = "keys shared_keys keys_per_level heads attention_width appearance geometry"


class _BVR(Options, frozen=True, kw_only=True):
    geometry: str
    keys: Annotated[int, Meta(ge=1, le=1000, description="Keys of each point type")] = 50
    class_keys: Annotated[KeyKind, Meta(description="The points that enrich classification")] = "center"
    box_keys: Annotated[KeyKind, Meta(description="The points that enrich localization")] = "corners"
    class_subpixel: Annotated[bool, Meta(description="Classification's keys lie between cells, not on them")] = True
    box_subpixel: Annotated[bool, Meta(description="Localization's keys lie between cells, not on them")] = True
    appearance: Annotated[bool, Meta(description="Use the attention's appearance term")] = True
    heads: Annotated[int, Meta(ge=1, le=64, description="Attention heads")] = 8
    attention_width: Annotated[int, Meta(ge=1, le=4096, description="Channels of all heads together")] = 64
    geometry_width: Annotated[
        Annotated[int, Meta(ge=4, le=2048, multiple_of=4)] | None,
        Meta(description="Channels of the geometry network; auto is the model's width"),
    ] = None
    log_geometry: Annotated[bool, Meta(description="Add the logarithm of the geometry term, not the term")] = False
    score_weight: Annotated[float, Meta(ge=0, description="Weight of the point score loss")] = 0.05
    offset_weight: Annotated[float, Meta(ge=0, description="Weight of the point offset loss")] = 0.2

    @property
    def side_task_only(self) -> bool:
        return self.class_keys == self.box_keys == "none"

    def __post_init__(self) -> None:
        if self.attention_width % self.heads:
            raise ValueError(f"bvr.attention_width ({self.attention_width}) must be a multiple of bvr.heads.")
        if self.geometry == "none" and not self.appearance:
            raise ValueError(
                "The attention needs bvr.appearance, bvr.geometry or both. "
                "For the point head as a side task only, set bvr.class_keys=none and bvr.box_keys=none."
            )

    def idle(self) -> Idle:
        if self.side_task_only:
            yield "no keys for either branch", f"{_ATTENTION_OPTIONS} {_GEOMETRY_OPTIONS}"
        if self.geometry == "none":
            yield "bvr.geometry=none", _GEOMETRY_OPTIONS
        if self.class_keys == "none":
            yield "bvr.class_keys=none", "class_subpixel one_map"
        if self.box_keys == "none":
            yield "bvr.box_keys=none", "box_subpixel one_map"


class DenseBVR(_BVR, frozen=True, kw_only=True):
    geometry: Annotated[
        Literal["shared", "direct", "none"],
        Meta(description="Look the geometry term up in a shared map, compute it for every pair, or leave it out"),
    ] = "shared"
    shared_keys: Annotated[bool, Meta(description="All levels share one set of keys; false gives each its own")] = True
    keys_per_level: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="The most shared keys from one level; auto is no limit")
    ] = None
    map_size: Annotated[int, Meta(ge=2, le=1600, multiple_of=2, description="Units across the shared map")] = 400
    unit: Annotated[float, Meta(gt=0, description="The geometry's unit of length, in strides of each level")] = 0.5
    unit_pixels: Annotated[
        Annotated[float, Meta(gt=0)] | None, Meta(description="One unit for all levels, in pixels; auto follows unit")
    ] = None
    one_map: Annotated[bool, Meta(description="Both branches share one geometry network")] = False
    shared_convs: Annotated[int, Meta(ge=0, le=8, description="Point head convolutions that all types share")] = 2
    type_convs: Annotated[int, Meta(ge=0, le=8, description="Further convolutions for each point type")] = 0
    branch_convs: Annotated[int, Meta(ge=0, le=8, description="Further ones for its scores and for its offsets")] = 0
    point_norm: Annotated[bool | None, Meta(description="GroupNorm in the point head; auto follows norm")] = None
    class_points: Annotated[bool, Meta(description="One point heatmap for each class, not one for all")] = False
    sigmoid_offsets: Annotated[bool, Meta(description="A sigmoid keeps each point within its cell")] = True

    def idle(self) -> Idle:
        yield from super().idle()
        if self.geometry == "direct":
            yield "bvr.geometry=direct", "map_size"
        if not self.shared_keys:
            yield "bvr.shared_keys=false", "keys_per_level"
        if self.unit_pixels is not None:
            yield f"bvr.unit_pixels={self.unit_pixels:g}", "unit"
        if not (self.shared_convs or self.type_convs or self.branch_convs):
            yield "no convolutions in the point head", "point_norm"


class RoIBVR(_BVR, frozen=True, kw_only=True):
    geometry: Annotated[
        Literal["direct", "none"], Meta(description="Compute the geometry term for every pair, or leave it out")
    ] = "direct"
    point_regions: Annotated[int, Meta(ge=1, le=2000, description="The best proposals that are searched for keys")] = (
        100
    )
    point_convs: Annotated[int, Meta(ge=0, le=8, description="Convolutions of the point head")] = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keys > self.point_regions and not self.side_task_only:
            raise ValueError(f"Each region gives one key, so bvr.point_regions must be at least {self.keys}.")


RELEASED_BVR = DenseBVR(
    keys_per_level=20,
    attention_width=256,
    log_geometry=True,
    score_weight=0.25,
    offset_weight=1.0,
    unit_pixels=8.0,
    shared_convs=0,
    type_convs=2,
    branch_convs=1,
    class_points=True,
    sigmoid_offsets=False,
)
