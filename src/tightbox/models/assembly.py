"""From the papers' architectures to networks: which parts each base, suffix and option stands for."""

import math

from torch import nn

from tightbox.architectures.papers import ATSS, FCOS, DenseArchitecture, RetinaNet, TwoStageArchitecture
from tightbox.architectures.parts import DenseBVR, DenseSABL, RoIBVR, RoISABL
from tightbox.bvr.attention import POINT_KINDS, Branch, Bridge
from tightbox.bvr.geometry import DirectGeometry, SharedMap
from tightbox.bvr.points import NO_POINTS, PointWeights
from tightbox.bvr.pyramid import KeyRule, PointHead, PyramidEnricher
from tightbox.bvr.regions import RegionPointHead
from tightbox.models.dense import DenseHead, DenseRules
from tightbox.models.localization import Localization
from tightbox.models.proposals import ProposalHead
from tightbox.models.pyramid_detector import PyramidDetector
from tightbox.models.stage import RegionVectors, Stage, StageRules
from tightbox.models.two_stage import TwoStageHead, TwoStageRules
from tightbox.nn.backbone import Backbone
from tightbox.nn.backbone_edits import insert_non_local, make_deformable, stride_as_caffe
from tightbox.nn.detector import Normalize
from tightbox.nn.layers import he_initialize, tower
from tightbox.nn.localizers import Deltas, Distances
from tightbox.nn.priors import RETINA_ANCHORS, Anchors
from tightbox.nn.pyramid import FeaturePyramid
from tightbox.nn.rules import ATSSMatcher, FCOSMatcher, Matcher, MaxIoUMatcher
from tightbox.sabl.alternatives import Boundaries, CenterBuckets
from tightbox.sabl.buckets import Buckets
from tightbox.sabl.side_aware import SideAware

STAGE_STDS = ((0.1, 0.2), (0.05, 0.1), (0.033, 0.067))


def paper_detector(
    shape: DenseArchitecture | TwoStageArchitecture, classes: int, normalize: Normalize, pretrained: bool
) -> PyramidDetector:
    dense = isinstance(shape, DenseArchitecture)
    backbone = Backbone(shape.backbone, (8, 16, 32) if dense else (4, 8, 16, 32), pretrained)
    if shape.caffe_strides:
        stride_as_caffe(backbone)
    if shape.deformable:
        make_deformable(backbone)
    if shape.non_local:
        insert_non_local(backbone)
    head: DenseHead | TwoStageHead
    if isinstance(shape, DenseArchitecture):
        pyramid = FeaturePyramid(backbone.channels, shape.width, shape.p6_from, shape.pyramid_norm, shape.p7_relu)
        head = dense_head(shape, classes)
    else:
        pyramid = FeaturePyramid(backbone.channels, shape.width, "subsample", shape.pyramid_norm)
        head = two_stage_head(shape, classes)
    return PyramidDetector(normalize, backbone, pyramid, head, shape.score_floor, shape.nms_iou, shape.max_detections)


def dense_head(shape: DenseArchitecture, classes: int) -> DenseHead:
    width, keep_bias = shape.tower_width or shape.width, isinstance(shape, FCOS) and shape.improved
    class_tower, box_tower = (
        tower(shape.width, width, shape.tower_convs, shape.norm, keep_bias, shape.tower_deformable) for _ in range(2)
    )
    enricher = None
    if (bvr := shape.bvr) is not None:
        convs = bvr.shared_convs, bvr.type_convs, bvr.branch_convs
        norm = shape.norm if bvr.point_norm is None else bvr.point_norm
        point_head = PointHead(shape.width, classes if bvr.class_points else None, convs, norm, bvr.sigmoid_offsets)
        rule = KeyRule(bvr.keys, bvr.keys_per_level, bvr.shared_keys, bvr.unit, bvr.unit_pixels)
        enricher = PyramidEnricher(point_head, rule, *_branches(bvr, (width, width), width))
    return DenseHead((class_tower, box_tower), width, classes, _dense_rules(shape), enricher)


def _dense_rules(shape: DenseArchitecture) -> DenseRules:
    sabl = shape.sabl
    matcher: Matcher
    if isinstance(shape, RetinaNet):
        anchors, centerness = Anchors((4.0,)) if sabl else RETINA_ANCHORS, None
        matcher = MaxIoUMatcher(0.5, 0.4, rescue=0.0, stand_ins=RETINA_ANCHORS if sabl else None)
        localization = Localization(Deltas(), {"box": 1.0})
    elif isinstance(shape, FCOS):
        anchors, centerness = Anchors((4.0 if sabl else 1.0,), centered=True), "box" if shape.improved else "class"
        matcher = FCOSMatcher(radius=1.5 if shape.improved else None)
        localization = Localization(Distances(shape.improved), {"box": 1.0})
    else:
        assert isinstance(shape, ATSS)
        anchors, centerness, matcher = Anchors((8.0,)), "box", ATSSMatcher()
        localization = Localization(Deltas(STAGE_STDS[0], beta=None), {"box": 2.0})
    if sabl is not None:
        # The authors average over all buckets, and over the offsets that a box would have with top_k on each side.
        weights = {"bucket": 1 / (4 * sabl.buckets), "offset": 1 / (4 * sabl.top_k), "box": 1.0}
        localization, centerness = _sabl(sabl, sabl.sigma, 2 * sabl.buckets, 1 / 9, (1.0, 1.0), weights), None
    return DenseRules(anchors, matcher, localization, centerness, shape.candidates, _point_weights(shape.bvr))


def two_stage_head(shape: TwoStageArchitecture, classes: int) -> TwoStageHead:
    cascade, bvr = len(shape.stage_ious) > 1, shape.bvr
    proposer = ProposalHead(shape.width, Deltas(beta=1 / 9 if cascade else 0.0), inside_only=cascade)
    stages = [_stage(shape, index, classes) for index in range(len(shape.stage_ious))]
    point_head = RegionPointHead(shape.width, bvr.point_convs, bvr.point_regions, bvr.keys) if bvr else None
    iterations, training_proposals = shape.sabl.iterations if shape.sabl else 1, shape.proposals * (1 + cascade)
    rules = TwoStageRules(
        shape.proposals, training_proposals, shape.samples, shape.roi_size, iterations, _point_weights(bvr)
    )
    return TwoStageHead(proposer, stages, point_head, rules)


def _stage(shape: TwoStageArchitecture, index: int, classes: int) -> Stage:
    sabl, width, hidden, sides = shape.sabl, shape.width, shape.hidden or 4 * shape.width, None
    if sabl is None:
        localization = Localization(Deltas(STAGE_STDS[index], beta=float(len(shape.stage_ious) > 1)), {"box": 1.0})
    else:
        weights = {"bucket": 1 / 4, "offset": 1.0, "box": 1.0}
        sigma = sabl.sigma[index if sabl.bucketing else 0]
        localization = _sabl(sabl, sigma, sabl.upsampled, 0.1, STAGE_STDS[index], weights)
        if sabl.side_aware:
            regress_from = None if sabl.bucketing else (sabl.upsampled + 1) // 2
            upsample = sabl.upsampled // shape.roi_size
            sides = SideAware(width, sabl.convs_2d, sabl.convs_1d, upsample, sabl.pooling, regress_from)
    convs = he_initialize(tower(width, width, shape.roi_convs, norm=False))
    layers = shape.roi_layers or (2 if sides is None else 1)
    vectors = RegionVectors(convs, width * shape.roi_size**2, hidden, layers, math.gcd(16, hidden) * shape.relation)
    overlap = shape.stage_ious[index]
    rules = StageRules(MaxIoUMatcher(overlap, overlap), localization, shape.class_boxes, shape.relation_keys)
    branches = _branches(shape.bvr, (hidden, hidden if sides is None else width), width) if shape.bvr else (None, None)
    return Stage(vectors, sides, classes, rules, branches)


def _sabl(
    sabl: DenseSABL | RoISABL,
    sigma: float,
    across: int,
    beta: float,
    std: tuple[float, float],
    weights: dict[str, float],
) -> Localization:
    """`across` counts the buckets from one edge of the region to the other."""
    weights = {name: weight * sabl.loss_weight for name, weight in weights.items()}
    if not sabl.bucketing:
        return Localization(Boundaries(std[0], beta), weights)
    count, top_k = (across + 1) // 2, sabl.top_k * sabl.fine_regression
    if sabl.target == "center":
        buckets: Buckets = CenterBuckets(sigma, count, beta, top_k, sabl.ignore_neighbor, std=std[1])
    else:
        buckets = Buckets(sigma, count, beta, top_k, sabl.ignore_neighbor, share_middle=across % 2 == 1)
    return Localization(buckets, weights, rescoring=sabl.rescoring is not False, inset=1)


def _branches(bvr: DenseBVR | RoIBVR, widths: tuple[int, int], key_width: int) -> tuple[Branch | None, Branch | None]:
    """The class branch and the box branch, for queries of the given widths."""

    def geometry() -> nn.Module | None:
        width = bvr.geometry_width or key_width
        if isinstance(bvr, DenseBVR) and bvr.geometry == "shared":
            return SharedMap(width, bvr.heads, bvr.map_size, bvr.log_geometry)
        return DirectGeometry(width, bvr.heads, bvr.log_geometry) if bvr.geometry == "direct" else None

    common = geometry() if isinstance(bvr, DenseBVR) and bvr.one_map else None

    def branch(width: int, kind: str, subpixel: bool) -> Branch | None:
        if kind == "none":
            return None
        types = POINT_KINDS[kind]
        count, term = types.stop - types.start, common or geometry()
        return Branch(
            Bridge(width, bvr.heads, count, term, bvr.attention_width, key_width, bvr.appearance), types, subpixel
        )

    return branch(widths[0], bvr.class_keys, bvr.class_subpixel), branch(widths[1], bvr.box_keys, bvr.box_subpixel)


def _point_weights(bvr: DenseBVR | RoIBVR | None) -> PointWeights:
    return NO_POINTS if bvr is None else PointWeights(bvr.score_weight, bvr.offset_weight)
