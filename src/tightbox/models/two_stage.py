"""Faster R-CNN and Cascade R-CNN, each with or without SABL, BVR and relation modules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from tightbox.bvr.attention import KeySet
from tightbox.bvr.points import NO_POINTS, PointWeights
from tightbox.bvr.regions import RegionPointHead, RegionPoints, region_point_losses, windows_of
from tightbox.models.proposals import STRIDES, ProposalHead, Regions, real_regions
from tightbox.models.stage import Stage
from tightbox.nn.boxes import take
from tightbox.nn.detector import Predictions, Targets
from tightbox.nn.matchers import Matches
from tightbox.nn.regions import RegionPool
from tightbox.nn.selection import marked_rows, sample


@dataclass(frozen=True)
class TwoStageRules:
    proposals: int
    training_proposals: int
    samples: int
    roi_size: int
    iterations: int = 1
    point_weights: PointWeights = NO_POINTS


class TwoStageHead(nn.Module):
    """Each stage refines the boxes of the one before. All stages are enriched from the same keys."""

    def __init__(
        self, proposer: ProposalHead, stages: Sequence[Stage], point_head: RegionPointHead | None, rules: TwoStageRules
    ) -> None:
        super().__init__()
        self.proposer, self.point_head, self.rules = proposer, point_head, rules
        self.stages = cast(Sequence[Stage], nn.ModuleList(stages))

    def class_parameters(self) -> list[str]:
        return [
            f"stages.{index}.{name}" for index, stage in enumerate(self.stages) for name in stage.class_parameters()
        ]

    def _pool(self, levels: Sequence[Tensor]) -> RegionPool:
        return RegionPool(levels[:-1], STRIDES[:-1], self.rules.roi_size)

    def _keys(self, pool: RegionPool, regions: Regions) -> tuple[KeySet | None, RegionPoints | None]:
        if self.point_head is None:
            return None, None
        best = slice(self.point_head.regions)
        windows = windows_of(regions.boxes[:, best])
        return self.point_head(pool(windows), windows, regions.proposed[:, best])

    @torch.no_grad()
    def _moved(self, stage: Stage, features: Tensor, boxes: Tensor, keys: KeySet | None, sizes: Tensor) -> Tensor:
        return stage.rules.localization.decode(boxes, stage.box_outputs(features, boxes, keys)[:, :, 0], sizes)[0]

    def forward(self, levels: Sequence[Tensor], sizes: Tensor, floor: float) -> Predictions:
        """Candidates for NMS. The last stage localizes only the regions that have a class score above `floor`."""
        regions = self.proposer(levels, sizes, self.rules.proposals, self.rules.proposals)
        pool = self._pool(levels)
        keys, _ = self._keys(pool, regions)
        votes, last = [], self.stages[-1]
        for stage in self.stages:
            logits, features = stage(pool(regions.boxes), regions, keys)
            votes.append(logits)
            if stage is not last:
                regions = Regions(self._moved(stage, features, regions.boxes, keys, sizes), regions.rank)
        scores = torch.stack(votes).mean(0).softmax(-1)[..., :-1] * regions.proposed[..., None]
        rows = marked_rows(scores.amax(-1) > floor)
        outputs, regions = last.box_outputs(features, regions.boxes, keys, rows), regions.at(rows)
        for _ in range(self.rules.iterations - 1):
            regions = Regions(last.rules.localization.decode(regions.boxes, outputs[:, :, 0], sizes)[0], regions.rank)
            outputs = last.box_outputs(last(pool(regions.boxes), regions, keys)[1], regions.boxes, keys)
        return last.candidates(take(scores, rows), regions.boxes, outputs, sizes, floor)

    def losses(self, levels: Sequence[Tensor], sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        rules, losses = self.rules, self.proposer.losses(levels, sizes, targets)
        regions = self.proposer(levels, sizes, 2 * rules.proposals, rules.training_proposals)
        pool = self._pool(levels)
        keys, points = self._keys(pool, regions)
        if points is not None:
            best = slice(points.windows.shape[1])
            matches = self.stages[0].rules.matcher.regions(regions.boxes[:, best], regions.proposed[:, best], targets)
            losses |= rules.point_weights.apply(*region_point_losses(points, matches, targets))
        for index, stage in enumerate(self.stages):
            regions, matches = self._sample(index, regions, targets)
            logits, features = stage(pool(regions.boxes), regions, keys)
            found = stage.losses(logits, features, regions.boxes, keys, matches, targets, rules.samples // 4)
            suffix = f"_{index + 1}" if len(self.stages) > 1 else ""
            losses |= {name + suffix: loss / 2**index for name, loss in found.items()}
            if stage is not self.stages[-1]:
                regions = real_regions(self._moved(stage, features, regions.boxes, keys, sizes), regions.rank)
        return losses

    def _sample(self, index: int, regions: Regions, targets: Targets) -> tuple[Regions, Matches]:
        """Draw one stage's regions from those given and the truth itself."""
        unranked = torch.full_like(targets.boxes[..., 0], torch.inf)
        offered = Regions(torch.cat([regions.boxes, targets.boxes], 1), torch.cat([regions.rank, unranked], 1))
        usable = torch.cat([regions.proposed, targets.valid], 1)
        matches = self.stages[index].rules.matcher.regions(offered.boxes, usable, targets)
        # Two streams, so that neither kind's padding shifts the other's random numbers.
        luck = [targets.uniform(rank.shape[1], 2 * index + kind) for kind, rank in ((1, regions.rank), (2, unranked))]
        rows, matches = sample(matches, torch.cat(luck, 1), self.rules.samples, self.rules.samples // 4)
        drawn = offered.at(rows)
        return Regions(drawn.boxes, drawn.rank.masked_fill(matches.ignored, torch.inf)), matches
