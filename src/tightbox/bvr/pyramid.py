"""BVR for dense heads: keys from the pyramid, and every cell a query (RelationNet++ 3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tightbox.bvr.attention import Branch, KeySet
from tightbox.bvr.keys import Keys, select_keys
from tightbox.bvr.points import POINT_TYPES, Points, point_predictor, read_points
from tightbox.nn.boxes import take
from tightbox.nn.grid import Grid, flatten_levels
from tightbox.nn.layers import predictor, tower
from tightbox.nn.losses import RARE_LOGIT


class OneType(nn.Module):
    """The layers that one point type has to itself."""

    def __init__(self, width: int, classes: int, convs: int, branch_convs: int, norm: bool) -> None:
        super().__init__()
        self.trunk = tower(width, width, convs, norm)
        self.scores = tower(width, width, branch_convs, norm).append(predictor(width, classes, RARE_LOGIT))
        self.offsets = tower(width, width, branch_convs, norm).append(predictor(width, 2))

    def forward(self, features: Tensor) -> Tensor:
        features = self.trunk(features)
        return torch.cat([self.scores(features), self.offsets(features)], 1)


class PointHead(nn.Module):
    """Finds centres and corners on every level. The paper shares all its convolutions, and the release none."""

    def __init__(self, width: int, classes: int | None, convs: tuple[int, int, int], norm: bool, sigmoid: bool) -> None:
        """Without `classes`, one heatmap serves them all.

        `convs` counts those that all types share, those of each type, and those of each of its two outputs.
        """
        super().__init__()
        shared, own, branch = convs
        self.sigmoid = sigmoid
        self.shared = tower(width, width, shared, norm)
        if own or branch:
            self.types = nn.ModuleList(OneType(width, classes or 1, own, branch, norm) for _ in range(POINT_TYPES))
        else:
            self.types = nn.ModuleList([point_predictor(width, classes or 1, kernel=3)])  # one pass serves all types
        scoring = [f"types.{kind}.scores.{branch}" for kind in range(POINT_TYPES)] if own or branch else ["types.0"]
        self.class_parameters = [f"{layer}.{name}" for layer in scoring for name in ("weight", "bias") if classes]

    def forward(self, levels: Sequence[Tensor]) -> Points:
        shared = [self.shared(level) for level in levels]
        outputs = flatten_levels([torch.cat([part(level) for part in self.types], 1) for level in shared])
        return read_points(outputs, self.sigmoid)


@dataclass(frozen=True)
class KeyRule:
    count: int
    per_level: int | None = None
    shared: bool = True  # otherwise each level has `count` keys of its own
    unit: float = 0.5  # the geometry's unit of length, in strides of the query's level
    unit_pixels: float | None = None  # the same on every level instead


class PyramidEnricher(nn.Module):
    """A query sits at its cell's centre. A key's feature is the enriched branch's own, at the key's cell."""

    def __init__(self, point_head: PointHead, rule: KeyRule, classes: Branch | None, boxes: Branch | None) -> None:
        super().__init__()
        self.point_head, self.rule = point_head, rule
        self.classes, self.boxes = classes, boxes

    def keys(self, points: Points, grid: Grid, sizes: Tensor) -> Keys:
        rule, usable = self.rule, grid.within(sizes)
        if rule.shared:
            return select_keys(points, grid, usable, rule.count, rule.per_level)
        return select_keys(points, grid, usable, rule.count * len(grid.shapes), rule.count)

    def forward(self, branch: Branch | None, levels: list[Tensor], keys: Keys, grid: Grid) -> list[Tensor]:
        """Enrich a tower's maps through one of this module's branches."""
        return levels if branch is None else grid.unflatten(self.enrich(branch, flatten_levels(levels), keys, grid))

    def enrich(
        self, branch: Branch | None, features: Tensor, keys: Keys | None, grid: Grid, cells: Tensor | None = None
    ) -> Tensor:
        """The same for [B, N, C] features: everywhere, or only at [B, Q] cells."""
        if branch is None or keys is None:
            return features
        queries = features if cells is None else take(features, cells)
        xy, strides = (field[None] if cells is None else field[cells] for field in (grid.centers, grid.strides))
        strides = strides[:, None]  # [B, 1, Q, 1]
        allowed = None if self.rule.shared else grid.strides[keys.cells].mT == strides
        key_features = take(features, keys.cells.flatten(1)).unflatten(1, keys.cells.shape[1:])
        key_set = KeySet(key_features, keys.xy, grid.centers[keys.cells], allowed)
        unit = self.rule.unit_pixels or strides[..., None] * self.rule.unit
        enriched = (queries + branch(queries, xy[:, None].expand(-1, POINT_TYPES, -1, -1), key_set, unit)).relu_()
        return enriched if cells is None else features.scatter(1, cells[..., None].expand_as(enriched), enriched)
