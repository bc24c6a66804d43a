"""How a model is trained. Every field is a `--set` option, and its default is what a saved run means by omitting it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    epochs: Annotated[int | None, Meta(description="Passes over the data; by default, chosen from its size")] = None
    batch: Annotated[int | None, Meta(description="Images in a step; by default, chosen for the device")] = None

    optimizer: Annotated[Literal["muon", "adamw", "sgd"], Meta(description="muon leaves small tensors to AdamW")] = (
        "muon"
    )
    rate: Annotated[float, Meta(gt=0, description="Peak learning rate for batch 16, a small model and a short run")] = (
        6e-3
    )
    backbone_rate: Annotated[float, Meta(ge=0, description="The backbone's share of that rate")] = 0.25
    class_rate: Annotated[float, Meta(gt=0, description="The class predictor's multiple of that rate")] = 1.0
    weight_decay: Annotated[float, Meta(ge=0, description="On weights, not on biases and norms (sgd: on all)")] = 0.05
    warmup_steps: Annotated[int, Meta(ge=0, description="Steps of warm-up, at most a tenth of the run")] = 30
    bvr_rest: Annotated[
        float, Meta(ge=0, lt=1, description="Share of a run of under 3,000 steps before a `tight` model's BVR learns")
    ] = 0.0
    drops: Annotated[
        tuple[float, ...], Meta(description="Shares of the run at which the rate falls tenfold; without any, it decays")
    ] = ()
    clip_norm: Annotated[float, Meta(ge=0, description="Largest gradient norm; 0 is no limit")] = 10.0
    average: Annotated[bool, Meta(description="Save a running average of the weights")] = True
    frozen_stride: Annotated[int, Meta(ge=0, description="The backbone is not trained up to this stride")] = 4
    frozen_norms: Annotated[
        Literal["none", "backbone", "all"], Meta(description="Where BatchNorm keeps its statistics")
    ] = "backbone"
    frozen_depthwise: Annotated[bool, Meta(description="Keep the backbone's depthwise filters as they are")] = True

    flip: Annotated[bool, Meta(description="Mirror half of the images left to right")] = True
    mosaic: Annotated[float, Meta(ge=0, le=1, description="Share of canvases packed from several images")] = 0.8
    least_zoom: Annotated[float, Meta(gt=0, le=1, description="Least random zoom; at 1, no zooming out")] = 0.77
    most_zoom: Annotated[float, Meta(ge=1, le=4, description="Most random zoom")] = 1.3
    color: Annotated[float, Meta(ge=0, le=2, description="Strength of brightness and colour changes")] = 0.6
    sharpness: Annotated[float, Meta(ge=0, le=2, description="Strength of blurring and sharpening")] = 0.0
    balance: Annotated[float, Meta(ge=0, le=1, description="How strongly crops favour rare classes")] = 0.5
    rare_weight: Annotated[
        float, Meta(ge=0, le=1, description="How strongly a `tight` model's loss favours rare classes")
    ] = 0.0
    least_visible: Annotated[float, Meta(ge=0, le=1, description="An object cut to less than this is ignored")] = 0.6
    growth: Annotated[
        float, Meta(ge=0, le=2, description="Strength that augmentation gains as the epochs double, from 16 to 128")
    ] = 0.0
    calm: Annotated[float, Meta(ge=0, le=1, description="Last share of the run, with gentler augmentation")] = 0.15
    short_sides: Annotated[
        tuple[int, int] | None, Meta(description="Train on whole images with a short side in this range, not on crops")
    ] = None
