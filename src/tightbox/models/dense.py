"""The one-stage detectors: RetinaNet, FCOS and ATSS, each with or without SABL and BVR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.bvr.keys import Keys
from tightbox.bvr.points import NO_POINTS, Points, PointWeights, point_losses, point_targets
from tightbox.bvr.pyramid import PyramidEnricher
from tightbox.models.localization import Localization
from tightbox.nn.boxes import take
from tightbox.nn.detector import Predictions, Targets
from tightbox.nn.grid import Grid, flatten_levels, grid_of
from tightbox.nn.layers import convolve_at, predictor, without_autocast
from tightbox.nn.losses import RARE_LOGIT, focal_loss, normalizer
from tightbox.nn.priors import Anchors
from tightbox.nn.rules import Matcher
from tightbox.nn.selection import best_pairs, marked_rows
from tightbox.nn.tracing import is_tracing

STRIDES = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class DenseRules:
    """All that tells the bases apart, besides their layers."""

    anchors: Anchors
    matcher: Matcher
    localization: Localization
    centerness: str | None = None  # the tower that predicts it, "class" or "box"; such heads also scale each level
    candidates: int = 1000
    point_weights: PointWeights = NO_POINTS


class Towers(NamedTuple):
    grid: Grid
    classes: list[Tensor]  # already enriched
    boxes: list[Tensor]  # not yet: only some cells will need it
    points: Points | None
    keys: Keys | None


class DenseHead(nn.Module):
    """Runs two towers on every level, lets BVR enrich them, then predicts."""

    def __init__(
        self,
        towers: tuple[nn.Module, nn.Module],
        width: int,
        classes: int,
        rules: DenseRules,
        enricher: PyramidEnricher | None,
    ) -> None:
        super().__init__()
        self.rules, self.classes = rules, classes
        self.class_tower, self.box_tower = towers
        self.enricher = enricher
        self.classify = predictor(width, rules.anchors.per_cell * classes, RARE_LOGIT)
        self.locate = predictor(width, rules.anchors.per_cell * rules.localization.localizer.channels)
        self.centerness = predictor(width, 1) if rules.centerness else None
        self.scales = nn.Parameter(torch.ones(len(STRIDES))) if rules.centerness else None

    def class_parameters(self) -> list[str]:
        names = ["classify.weight", "classify.bias"]
        if self.enricher is not None:
            names += [f"enricher.point_head.{name}" for name in self.enricher.point_head.class_parameters]
        return names

    def towers(self, levels: Sequence[Tensor], sizes: Tensor) -> Towers:
        grid = grid_of(levels, STRIDES)
        classes, boxes = [self.class_tower(level) for level in levels], [self.box_tower(level) for level in levels]
        if self.enricher is None:
            return Towers(grid, classes, boxes, None, None)
        points = self.enricher.point_head(levels)
        keys = self.enricher.keys(points, grid, sizes)
        return Towers(grid, self.enricher(self.enricher.classes, classes, keys, grid), boxes, points, keys)

    def class_logits(self, towers: Towers) -> list[Tensor]:
        """One [B, priors, classes] tensor a level."""
        maps = (self.classify(level).permute(0, 2, 3, 1) for level in towers.classes)
        return [level.reshape(level.shape[0], -1, self.classes).float() for level in maps]

    def box_outputs(self, towers: Towers, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The localizer's [B, Q, channels] outputs at [B, Q] priors, and their [B, Q] centre-ness logits if any."""
        grid, per_cell = towers.grid, self.rules.anchors.per_cell
        # A GPU trains on all priors, as counting the positive ones would stall it.
        cells, everywhere = rows // per_cell, not is_tracing() and rows.shape[1] >= len(grid.centers)
        features = flatten_levels(towers.boxes)
        if self.enricher is not None:
            read = None if everywhere else _windows(grid, cells)
            features = self.enricher.enrich(self.enricher.boxes, features, towers.keys, grid, read)

        def predict(conv: nn.Conv2d, features: Tensor) -> Tensor:
            channels = conv.out_channels // per_cell
            with without_autocast(features):  # half precision would blur a far side by a pixel or two
                if everywhere:
                    maps = flatten_levels([conv(level) for level in grid.unflatten(features.float())])
                    return take(maps.reshape(len(maps), -1, channels), rows)
                own = (rows % per_cell)[..., None] * channels + torch.arange(channels, device=rows.device)
                return convolve_at(conv, features.float(), grid, cells).gather(-1, own)

        outputs = predict(self.locate, features)
        if self.scales is not None:
            outputs = outputs * self.scales[(grid.strides[cells] / STRIDES[0]).log2().round().long()]
        if self.centerness is None:
            return outputs, None
        source = flatten_levels(towers.classes) if self.rules.centerness == "class" else features
        return outputs, predict(self.centerness, source)[..., 0]

    def forward(self, levels: Sequence[Tensor], sizes: Tensor, floor: float) -> Predictions:
        """Candidates for NMS. Only those whose class score is above `floor` are localized and keep a score."""
        rules, towers = self.rules, self.towers(levels, sizes)
        best, start = [], 0
        for level in self.class_logits(towers):
            logits, rows, labels = best_pairs(level, rules.candidates)
            best.append((logits.sigmoid(), rows + start, labels))
            start = start + level.shape[1]
        scores, rows, labels = (torch.cat(field, 1) for field in zip(*best, strict=True))
        passing = (scores > floor) & rules.anchors.usable(towers.grid, sizes).gather(1, rows)
        kept = marked_rows(passing)
        scores, rows, labels = (field.gather(1, kept) for field in (scores * passing, rows, labels))
        outputs, centerness = self.box_outputs(towers, rows)
        boxes, factors = rules.localization.decode(rules.anchors(towers.grid)[rows], outputs, sizes)
        return Predictions(boxes, scores * (factors if centerness is None else centerness.sigmoid()), labels)

    def losses(self, levels: Sequence[Tensor], sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        rules, towers = self.rules, self.towers(levels, sizes)
        priors = rules.anchors(towers.grid)
        matches = rules.matcher(towers.grid, priors, rules.anchors.usable(towers.grid, sizes), targets)
        count = normalizer(matches.positive.sum(1).clamp(min=1).sum())
        labels = targets.labels.gather(1, matches.objects)
        focal = focal_loss(torch.cat(self.class_logits(towers), 1), labels, matches.positive)
        losses = {"class": (focal * ~matches.ignored).sum() / count}

        rows = marked_rows(matches.positive)
        objects, positive, _, quality = (field.gather(1, rows) for field in matches)
        outputs, centerness = self.box_outputs(towers, rows)
        shares = positive / count
        if centerness is not None:
            entropy = functional.binary_cross_entropy_with_logits(centerness, quality, reduction="none")
            losses["centerness"] = (entropy * shares).sum()
            shares = quality / normalizer(quality.sum())
        losses |= rules.localization.losses(priors[rows], outputs, take(targets.boxes, objects), shares)
        if towers.points is not None:
            wanted = point_targets(towers.grid, targets, towers.points.logits.shape[-1])
            losses |= rules.point_weights.apply(*point_losses(towers.points, wanted))
        return losses


def _windows(grid: Grid, cells: Tensor) -> Tensor:
    """The cells that a 3x3 predictor reads at [B, Q] cells, each once."""
    window = grid.neighbors(cells)[0].flatten(1)
    read = torch.zeros(cells.shape[0], grid.centers.shape[0], device=cells.device)
    return marked_rows(read.scatter(1, window, 1.0) > 0, window.shape[1])
