"""BVR's keys for two-stage detectors, found within the best proposals (RelationNet++ 3.3).

The authors never released this variant. The paper fixes a point head like Mask R-CNN's, keys interpolated from that
head, and direct geometry; the sizes here are ours.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.bvr.attention import KeySet
from tightbox.bvr.points import Points, box_points, point_losses, point_predictor, point_targets, read_points
from tightbox.nn.boxes import around, centers, extents, take
from tightbox.nn.detector import Targets
from tightbox.nn.grid import Grid, grid_of
from tightbox.nn.layers import he_initialize, tower
from tightbox.nn.matchers import Matches
from tightbox.nn.tracing import at_most

MARGIN = 1.4  # half of an object's corners lie just outside its proposal
UNITS_PER_BOX = 16  # a displacement is counted in these parts of the query's box


class RegionPoints(NamedTuple):
    """Each of the B * P regions counts as a small image whose cells are one pixel wide."""

    points: Points
    grid: Grid
    windows: Tensor  # [B, P, 4], what those images cover


def windows_of(proposals: Tensor) -> Tensor:
    return around(centers(proposals), extents(proposals) * MARGIN)


def geometry_unit(boxes: Tensor) -> Tensor:
    """The [B, 1, R, 1, 2] unit of length for queries that are [B, R, 4] boxes."""
    return (extents(boxes).clamp(min=1) / UNITS_PER_BOX)[:, None, :, None]


class RegionPointHead(nn.Module):
    def __init__(self, width: int, convs: int, regions: int, keys: int) -> None:
        super().__init__()
        self.regions, self.keys = regions, keys
        self.convs = tower(width, width, convs, norm=False)
        self.upsample = nn.ConvTranspose2d(width, width, 2, stride=2)
        he_initialize(self)
        self.predict = point_predictor(width, 1, kernel=1)

    def forward(self, pooled: Tensor, windows: Tensor, real: Tensor) -> tuple[KeySet, RegionPoints]:
        """Each of the [B, P] real windows, pooled to [B, P, C, S, S], offers its best point of each type."""
        features = self.upsample(self.convs(pooled.flatten(0, 1))).relu_()
        side, grid = features.shape[-1], grid_of([features], [1])
        points = read_points(self.predict(features).flatten(2).mT, sigmoid=True)
        logits, cells = points.logits[..., 0].max(-1)  # [B * P, T]
        on_cell = grid.centers[cells]
        exact = on_cell + points.offsets.gather(2, cells[..., None, None].expand(-1, -1, 1, 2))[:, :, 0]
        read = functional.grid_sample(
            features.float(), exact[:, None] * (2 / side) - 1, padding_mode="border", align_corners=False
        )

        def by_type(values: Tensor) -> Tensor:
            return values.unflatten(0, real.shape).transpose(1, 2)

        best = by_type(logits).masked_fill(~real[:, None], -torch.inf).topk(at_most(self.keys, real.shape[1]))

        def chosen(values: Tensor) -> Tensor:
            return values.gather(2, best.indices[..., None].expand(-1, -1, -1, values.shape[-1]))

        origin, scale = windows[:, None, :, :2], extents(windows)[:, None] / side
        xy, cell_xy = (chosen(origin + by_type(local) * scale) for local in (exact, on_cell))
        keys = KeySet(chosen(by_type(read[:, :, 0].mT)), xy, cell_xy, best.values.isfinite()[:, :, None])
        return keys, RegionPoints(points, grid, windows)


def region_point_losses(found: RegionPoints, matches: Matches, targets: Targets) -> tuple[Tensor, Tensor]:
    """A region learns the points of the object that it matches; a background region learns that it has none."""
    side, windows = found.grid.shapes[0][0], found.windows
    truth = (take(targets.boxes, matches.objects) - windows[..., :2].tile(2)) * (side / extents(windows)).tile(2)
    positive = matches.positive.reshape(-1, 1)
    local = Targets(truth.reshape(-1, 1, 4), torch.zeros_like(positive).long(), positive, positive & False, positive)
    wanted = point_targets(found.grid, local, classes=1)
    # A corner beyond the window would otherwise be learnt on the nearest border cell, where there is none.
    seen = ((box_points(local.boxes) - side / 2).abs() <= side / 2).all(-1)  # [B * P, T, 1]
    wanted = wanted._replace(heatmap=wanted.heatmap * seen[..., None], positive=wanted.positive & seen)
    return point_losses(found.points, wanted._replace(ignored=matches.ignored.reshape(-1, 1, 1)))
