"""The shapes of the detectors in the two papers."""

from typing import Annotated, Literal

from msgspec import Meta

from tightbox.architectures.parts import DenseBVR, DenseSABL, Idle, Options, RoIBVR, RoISABL

Channels = Annotated[int, Meta(ge=4, le=4096, multiple_of=4)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Overlap = Annotated[float, Meta(gt=0, lt=1)]


class PaperArchitecture(Options, frozen=True, kw_only=True):
    backbone: Annotated[str, Meta(description="A timm model")] = "resnet50.tv_in1k"
    deformable: Annotated[bool, Meta(description="DCNv2 in the last three stages of a ResNet or ResNeXt")] = False
    caffe_strides: Annotated[bool, Meta(description="A ResNet strides on its 1x1 convolutions, as Caffe's do")] = False
    non_local: Annotated[bool, Meta(description="A non-local block in the backbone's stride-16 stage")] = False
    width: Annotated[Channels, Meta(description="Channels of the pyramid and the heads")] = 256
    pyramid_norm: Annotated[bool, Meta(description="GroupNorm in the pyramid")] = False
    score_floor: Annotated[float, Meta(ge=0, lt=1, description="Class scores up to this are never candidates")] = 0.05
    nms_iou: Annotated[Overlap, Meta(description="Overlap above which the lesser box of a class is dropped")] = 0.5
    max_detections: Annotated[Count, Meta(description="The most boxes for one image")] = 100


class DenseArchitecture(PaperArchitecture, frozen=True, kw_only=True):
    p6_from: Annotated[
        Literal["backbone", "pyramid"], Meta(description="The stride-32 map that the extra levels start from")
    ] = "pyramid"
    p7_relu: Annotated[bool, Meta(description="A ReLU between the two extra levels")] = False
    tower_convs: Annotated[int, Meta(ge=1, le=16, description="Convolutions in each tower")] = 4
    tower_width: Annotated[Channels | None, Meta(description="Channels of the towers; auto is the model's width")] = (
        None
    )
    tower_deformable: Annotated[bool, Meta(description="DCNv2 as each tower's last convolution")] = False
    norm: Annotated[bool, Meta(description="GroupNorm in the towers")] = True
    candidates: Annotated[Count, Meta(description="The most candidates from one level")] = 1000
    sabl: DenseSABL | None = None
    bvr: DenseBVR | None = None


class RetinaNet(DenseArchitecture, frozen=True, kw_only=True, tag="retinanet"):
    pass


class FCOS(DenseArchitecture, frozen=True, kw_only=True, tag="fcos"):
    improved: Annotated[
        bool, Meta(description="Centre sampling, GIoU, distances in strides and centre-ness on the box tower")
    ] = True


class ATSS(DenseArchitecture, frozen=True, kw_only=True, tag="atss"):
    pass


class TwoStageArchitecture(PaperArchitecture, frozen=True, kw_only=True, tag="two-stage"):
    """Faster R-CNN is a cascade of length one."""

    stage_ious: Annotated[
        tuple[Overlap, ...], Meta(min_length=1, max_length=3, description="The overlap that makes a positive, by stage")
    ] = (0.5,)
    proposals: Annotated[Count, Meta(description="Proposals for one image; a cascade trains on twice as many")] = 1000
    samples: Annotated[int, Meta(ge=4, le=100_000, description="Regions of one image that a stage trains on")] = 512
    roi_size: Annotated[int, Meta(ge=2, le=64, description="Bins across a pooled region")] = 7
    roi_convs: Annotated[int, Meta(ge=0, le=8, description="3x3 convolutions before the fully connected layers")] = 0
    roi_layers: Annotated[
        Annotated[int, Meta(ge=1, le=4)] | None,
        Meta(description="Fully connected layers; auto is one beside side-aware features, else two"),
    ] = None
    hidden: Annotated[Channels | None, Meta(description="Their width; auto is four times the model's")] = None
    class_boxes: Annotated[bool, Meta(description="Regress one box for each class, not one for all")] = False
    relation: Annotated[bool, Meta(description="An object relation module after each fully connected layer")] = False
    relation_keys: Annotated[Count, Meta(description="The best proposals that serve as its keys")] = 128
    sabl: RoISABL | None = None
    bvr: RoIBVR | None = None

    def __post_init__(self) -> None:
        stages = len(self.stage_ious)
        if self.class_boxes and (self.sabl is not None or stages > 1):
            raise ValueError("SABL and cascades find one box for all classes. Set class_boxes=false.")
        if self.sabl is None:
            return
        if self.sabl.bucketing and len(self.sabl.sigma) != stages:
            raise ValueError(f"sabl.sigma needs one value a stage: give {stages}, separated by commas.")
        if self.sabl.side_aware and self.sabl.upsampled % self.roi_size:
            choices = ", ".join(str(self.roi_size * factor) for factor in (1, 2, 4))
            raise ValueError(f"sabl.upsampled must be a multiple of roi_size, such as {choices}.")

    def idle(self) -> Idle:
        if not self.relation:
            yield "relation=false", "relation_keys"
