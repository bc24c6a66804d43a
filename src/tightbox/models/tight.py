"""The `tight` detectors: a light dense head, BVR on its best cells, and SABL on the boxes that survive."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.architectures import TightArchitecture
from tightbox.bvr.candidates import CandidateEnricher
from tightbox.bvr.points import Points, point_losses, point_targets
from tightbox.nn.backbone import Backbone
from tightbox.nn.backbone_edits import trim_blocks
from tightbox.nn.boxes import around, clip, extents, iou, take
from tightbox.nn.detector import Detector, Normalize, Predictions, Targets
from tightbox.nn.grid import Grid, flatten_levels, grid_of
from tightbox.nn.localizers import Located, SignedDistances
from tightbox.nn.losses import RARE_LOGIT, normalizer, one_class_each
from tightbox.nn.matchers import Matches, TaskAlignedMatcher
from tightbox.nn.narrow_pyramid import NarrowPyramid, spatial_conv
from tightbox.nn.suppression import suppress
from tightbox.nn.tracing import at_most, lowest_useful_score
from tightbox.nn.voting import vote
from tightbox.sabl.buckets import Buckets
from tightbox.sabl.refiner import LEAST_SIDE, Refiner

STRIDES = (4, 8, 16, 32)  # the first feeds only SABL
LARGEST_JITTER = 0.2  # of the box, on each side
FARTHEST_OWN_SIDE = 0.35  # of the box; SABL does not learn from boxes that are further off
CLASSES_PER_CELL = 4  # on average, among the pairs that reach suppression
CLASS_WEIGHT, BOX_WEIGHT, POINT_WEIGHT, SIDE_WEIGHT = 1.2, 2.0, 0.1, 0.25


class Guesses(NamedTuple):
    """What the head says at some cells of each image."""

    priors: Tensor  # [B, Q, 4]
    logits: Tensor  # [B, Q, classes]
    distances: Tensor  # [B, Q, 4]
    boxes: Tensor  # [B, Q, 4], without gradient


class Scene(NamedTuple):
    """One pass over a batch, up to where boxes are chosen."""

    fine: Tensor
    coarse: Tensor
    grid: Grid
    usable: Tensor  # [B, N]
    everywhere: Guesses
    cells: Tensor  # [B, Q], the most promising
    candidates: Guesses
    points: Points | None


def _tower(width: int, convs: int, separable: bool) -> nn.Sequential:
    tower = nn.Sequential()
    for _ in range(convs):
        tower.extend([*spatial_conv(width, separable, bias=True), nn.ReLU(inplace=True)])
    return tower


class TightDetector(Detector):
    class_weights: Tensor  # [classes], how much each counts in the losses
    is_bvr_resting = False  # while it is, the losses are the plain head's

    def __init__(self, shape: TightArchitecture, classes: int, normalize: Normalize, pretrained: bool) -> None:
        super().__init__()
        self.shape = shape
        self.normalize = normalize
        self.backbone = Backbone(shape.backbone, STRIDES, pretrained)
        if shape.trim:
            trim_blocks(self.backbone, shape.trim)
        self.pyramid = NarrowPyramid(self.backbone.channels[1:], shape.width, shape.pyramid_depth, shape.separable)
        self.class_tower, self.box_tower = (
            _tower(shape.width, shape.tower_convs, shape.separable or shape.separable_towers) for _ in range(2)
        )
        self.classify = nn.Linear(shape.width, classes)
        self.locate = nn.Linear(shape.width, 4)
        for layer, bias in ((self.classify, RARE_LOGIT), (self.locate, 1.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)
        self.register_buffer("class_weights", torch.ones(classes), persistent=False)
        self.localizer = SignedDistances()
        self.matcher = TaskAlignedMatcher()
        self.enricher = CandidateEnricher(shape.width, shape.keys, shape.point_kernel) if shape.bvr else None
        sources, buckets = (
            (self.backbone.channels[0], shape.width),
            Buckets(shape.sigma, shape.buckets, soft=shape.soft),
        )
        self.refiner = Refiner(sources, STRIDES[:2], shape.side_width, buckets) if shape.sabl else None

    def class_parameters(self) -> list[str]:
        return ["classify.weight", "classify.bias"]

    def look(self, images: Tensor, sizes: Tensor, enrich: bool = True) -> Scene:
        fine, *maps = self.backbone(self.normalize(images, sizes))
        pyramid = self.pyramid(maps)
        grid = grid_of(pyramid, STRIDES[1:])
        usable = grid.within(sizes)
        box_levels = [self.box_tower(level) for level in pyramid]
        features = flatten_levels([self.class_tower(level) for level in pyramid]), flatten_levels(box_levels)
        everywhere = self._guess(features, around(grid.centers, 2 * grid.strides).expand(images.shape[0], -1, -1))

        promise = everywhere.logits.detach().amax(-1).masked_fill(~usable, -torch.inf)
        cells = promise.topk(at_most(self.shape.candidates, promise.shape[1])).indices
        # Guessed anew, so that an export need not place a box at every cell.
        candidates = self._guess([take(field, cells) for field in features], take(everywhere.priors, cells))
        points = None
        if self.enricher is not None and enrich:
            points = self.enricher.points(box_levels)
            enriched = self.enricher(features, points, grid, usable, cells, candidates.boxes)
            candidates = self._guess(enriched, candidates.priors)
        return Scene(fine, pyramid[0], grid, usable, everywhere, cells, candidates, points)

    def _guess(self, features: Sequence[Tensor], priors: Tensor) -> Guesses:
        # Half precision would place a far side only to within a pixel or two.
        with torch.autocast(priors.device.type, enabled=False):
            logits, distances = self.classify(features[0].float()), self.locate(features[1].float())
        return Guesses(priors, logits, distances, self.localizer.decode(priors, distances.detach()).boxes)

    def forward(self, images: Tensor, sizes: Tensor, threshold: float = 0.0) -> Predictions:
        shape, scene = self.shape, self.look(images, sizes)
        boxes = clip(scene.candidates.boxes, sizes)
        chances = scene.candidates.logits.sigmoid() * scene.usable.gather(1, scene.cells)[..., None]
        cells, classes = chances.shape[1], self.classify.out_features
        scores, pairs = chances.flatten(1).topk(cells * min(classes, CLASSES_PER_CELL), sorted=False)
        found = Predictions(take(boxes, pairs // classes), scores, pairs % classes)
        found = suppress(found, lowest_useful_score(shape.score_floor, threshold), shape.nms_iou, shape.max_detections)
        found = vote(found, boxes, chances, shape.nms_iou)
        if self.refiner is not None and found.scores.numel():
            tightened, confidence = self.refiner(scene.fine, scene.coarse, found.boxes)
            scores = found.scores * confidence.mean(-1)
            if shape.soft:  # where the head and SABL disagree, one of them is wrong
                scores = scores * iou(tightened, found.boxes)
            found = Predictions(clip(tightened, sizes), scores, found.labels)
        return suppress(found, 0.0, shape.nms_iou, shape.max_detections)

    def refine(self, images: Tensor, sizes: Tensor, boxes: Tensor) -> Located:
        """SABL's stage alone, on any [B, R, 4] boxes."""
        assert self.refiner is not None
        fine, *maps = self.backbone(self.normalize(images, sizes))
        return self.refiner(fine, self.pyramid.top_down(maps)[0], boxes, soft=True)

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        scene = self.look(images, sizes, enrich=not self.is_bvr_resting)
        plain = scene.everywhere
        matches = self.matcher(scene.grid, scene.usable, plain.logits, plain.boxes, targets)
        total = normalizer(matches.quality.sum())
        losses = {name: loss / total for name, loss in self._head_losses(plain, matches, targets).items()}
        if scene.points is not None:
            at_cells = Matches(*(field.gather(1, scene.cells) for field in matches))
            for name, loss in self._head_losses(scene.candidates, at_cells, targets).items():
                losses[name] = (losses[name] + loss / total) / 2
            score, offset = point_losses(scene.points, point_targets(scene.grid, targets, classes=1))
            losses["point"] = (score + 4 * offset) * POINT_WEIGHT
        elif self.enricher is not None:
            losses["point"] = torch.zeros_like(losses["box"])  # every step logs the same names
        if self.refiner is not None:
            boxes, truth, weights = self._boxes_to_refine(plain.boxes, matches, targets)
            sides = self.refiner.losses(scene.fine, scene.coarse, boxes, truth)
            weights = weights * SIDE_WEIGHT / normalizer(weights.sum())
            losses["bucket"] = (sides["bucket"] * weights).sum() / 4
            losses["offset"] = (sides["offset"] * weights).sum()
        return losses

    def _importance(self, matches: Matches, targets: Targets) -> Tensor:
        """How much each of [B, N] cells counts in placing boxes."""
        return matches.quality * self.class_weights[targets.labels.gather(1, matches.objects)]

    def _head_losses(self, guesses: Guesses, matches: Matches, targets: Targets) -> dict[str, Tensor]:
        wanted = one_class_each(targets.labels.gather(1, matches.objects), matches.quality, self.classify.out_features)
        # Plain cross-entropy: in short runs it finds more objects than a focal loss.
        class_loss = functional.binary_cross_entropy_with_logits(guesses.logits, wanted, reduction="none")
        # A class's misses and false alarms weigh alike, so its scores keep their meaning.
        class_loss = (class_loss * self.class_weights).sum(-1)
        # No more cells than this can be positive, and the box loss is needed only for those.
        most = min(targets.labels.shape[1] * self.matcher.per_object, matches.quality.shape[1])
        quality, cells = self._importance(matches, targets).topk(most, sorted=False)
        truth = take(targets.boxes, matches.objects.gather(1, cells))
        box_loss = self.localizer.losses(take(guesses.priors, cells), take(guesses.distances, cells), truth)["box"]
        return {
            "class": CLASS_WEIGHT * (class_loss * ~matches.ignored).sum(),
            "box": BOX_WEIGHT * (box_loss * quality).sum(),
        }

    def _boxes_to_refine(self, boxes: Tensor, matches: Matches, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        """Half are the head's own boxes and half jittered truth; returns them, their truth and a [B, R] mask."""
        count = self.shape.training_boxes
        odds = self._importance(matches, targets).cumsum(1)
        cells = torch.searchsorted(odds, targets.uniform(count) * odds[:, -1:], right=True).clamp(max=odds.shape[1] - 1)
        truth = take(targets.boxes, matches.objects.gather(1, cells))
        noise = targets.uniform(count * 5, stream=1).unflatten(1, (count, 5))
        # Boxes from elsewhere range from nearly right to loose, so the amount of jitter varies too.
        shifts = (noise[..., :4] * 2 - 1) * (noise[..., 4:] * 1.5).clamp(max=1) * LARGEST_JITTER
        spans = extents(truth).clamp(min=LEAST_SIDE).tile(2)
        own = take(boxes, cells)
        in_reach = ((own - truth).abs() < FARTHEST_OWN_SIDE * spans).all(-1)
        use_own = in_reach & (torch.arange(count, device=boxes.device) % 2 == 0)
        chosen = torch.where(use_own[..., None], own, truth + shifts * spans)
        return chosen, truth, matches.positive.gather(1, cells).float()
