"""BVR for only the cells that may become detections, which is what lets a small model afford it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tightbox.bvr.attention import Bridge, KeyAttention
from tightbox.bvr.geometry import SharedMap
from tightbox.bvr.keys import select_keys
from tightbox.bvr.points import POINT_TYPES, Points, box_points
from tightbox.nn.boxes import extents, take
from tightbox.nn.grid import Grid
from tightbox.nn.losses import RARE_LOGIT

HEADS = 4
MAP_SIZE = 48
NODES_PER_BOX = 12  # the map reaches two box sizes each way


class CandidateEnricher(nn.Module):
    """Centres enrich a candidate's class feature and corners its box feature.

    As in the paper, a query sits at its own box's centre or corner. Displacements are in units of that box, so
    one small map serves objects of every size.
    """

    def __init__(self, width: int, keys: int, kernel: int) -> None:
        super().__init__()
        self.keys = keys
        self.point_head = nn.Conv2d(width, POINT_TYPES * 3, kernel, padding=kernel // 2)
        self.classes = Bridge(width, HEADS, 1, _nearby_first(HEADS))
        self.boxes = Bridge(width, HEADS, 2, _nearby_first(HEADS))
        nn.init.normal_(self.point_head.weight, std=0.01)
        self.point_head.bias = nn.Parameter(torch.tensor([RARE_LOGIT, 0, 0]).tile(POINT_TYPES))
        for attention in self.modules():
            if isinstance(attention, KeyAttention):
                nn.init.zeros_(attention.output.weight)  # starts as the plain head

    def points(self, levels: Sequence[Tensor]) -> Points:
        outputs = torch.cat([self.point_head(level).flatten(2) for level in levels], 2).float()
        outputs = outputs.unflatten(1, (POINT_TYPES, 3))
        return Points(outputs[:, :, 0, :, None], outputs[:, :, 1:].mT)

    def forward(
        self, features: tuple[Tensor, Tensor], points: Points, grid: Grid, usable: Tensor, cells: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Enrich the [B, N, C] class and box features at [B, Q] cells, whose plain boxes are [B, Q, 4]."""
        keys = select_keys(points, grid, usable, self.keys)
        query_xy = box_points(boxes)
        unit = (extents(boxes).clamp(min=8) / NODES_PER_BOX)[:, None, :, None]

        def enrich(bridge: Bridge, source: Tensor, types: slice) -> Tensor:
            key_cells = keys.cells[:, types]
            key_features = take(source, key_cells.flatten(1)).unflatten(1, key_cells.shape[1:])
            return bridge(take(source, cells), query_xy[:, types], key_features, keys.xy[:, types], unit)

        return enrich(self.classes, features[0], slice(0, 1)), enrich(self.boxes, features[1], slice(1, 3))


def _nearby_first(heads: int) -> SharedMap:
    """A map that starts out favouring near keys, some heads sharply and some broadly, so short runs can use it."""
    geometry = SharedMap(32, heads, MAP_SIZE)
    hidden, output = geometry.network.hidden, geometry.network.output
    quarter = hidden.in_features // 4
    with torch.no_grad():
        nn.init.normal_(hidden.weight, std=0.1)
        for head in range(heads):
            # One unit a head is a bump at the origin: a few of the faster cosines on both axes, less a threshold.
            used = torch.arange(head % 3, head % 3 + 3)
            hidden.weight[head] = 0
            hidden.weight[head, quarter + used] = hidden.weight[head, 3 * quarter + used] = 1
            hidden.bias[head] = -4.5
            output.weight[head, head] = 2
        output.bias.fill_(0.05)
    return geometry
