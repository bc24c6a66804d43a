"""The BVR module: queries attend to keys of another representation (RelationNet++ 3.1)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

SHUT_OUT = -1e4  # not minus infinity, so that a query with no key at all stays finite
POINT_KINDS = {"center": slice(0, 1), "corners": slice(1, 3)}


class KeyAttention(nn.Module):
    """Multi-head attention to the keys of one point type. Its heads have `inner` channels in all."""

    def __init__(
        self, width: int, heads: int, inner: int | None = None, key_width: int | None = None, appearance: bool = True
    ) -> None:
        super().__init__()
        self.heads, inner = heads, inner or width
        self.query = nn.Linear(width, inner) if appearance else None
        self.key_value = nn.Linear(key_width or width, (1 + appearance) * inner)
        self.output = nn.Linear(inner, width)
        for layer in (self.query, self.key_value):
            if layer is not None:
                bound = (6 / (layer.in_features + 3 * inner)) ** 0.5  # Xavier's, for three stacked projections
                nn.init.uniform_(layer.weight, -bound, bound)
                nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.output.bias)

    def forward(self, queries: Tensor, keys: Tensor, geometry: Tensor | float) -> Tensor:
        """What [B, Q, C] queries gather from [B, K, C] keys, given the [B, heads, Q, K] geometry term."""
        depth = self.output.in_features // self.heads
        *key, value = self.key_value(keys).unflatten(-1, (-1, self.heads, depth)).permute(2, 0, 3, 1, 4)
        if self.query is not None:
            query = self.query(queries).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            geometry = query @ (key[0].mT * depth**-0.5) + geometry
        assert isinstance(geometry, Tensor)
        weights = geometry.softmax(-1).to(value.dtype)
        return self.output((weights @ value).transpose(1, 2).flatten(2))


class Bridge(nn.Module):
    """Enriches one branch's features from one or more point types, which share a geometry term."""

    def __init__(
        self,
        width: int,
        heads: int,
        types: int,
        geometry: nn.Module | None,
        inner: int | None = None,
        key_width: int | None = None,
        appearance: bool = True,
    ) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(KeyAttention(width, heads, inner, key_width, appearance) for _ in range(types))
        self.geometry = geometry

    def forward(self, queries: Tensor, query_xy: Tensor, keys: Tensor, key_xy: Tensor, unit: Tensor | float) -> Tensor:
        """Enrich [B, Q, C] queries at [B, T, Q, 2] from [B, T, K, C] keys at [B, T, K, 2].

        `unit` is the geometry's unit of length in pixels, a number or broadcastable to [B, T, Q, K, 2].
        """
        return torch.relu(queries + self.gather(queries, query_xy, keys, key_xy, unit))

    def gather(
        self,
        queries: Tensor,
        query_xy: Tensor,
        keys: Tensor,
        key_xy: Tensor,
        unit: Tensor | float,
        allowed: Tensor | None = None,
    ) -> Tensor:
        """What is to be added to the queries. `allowed`, broadcastable to [B, T, Q, K], marks the keys to use."""
        terms = None if allowed is None else (~allowed * SHUT_OUT)[:, :, None]
        if self.geometry is not None:
            displacements = _displacements(query_xy, key_xy, unit)
            placed = self.geometry(displacements.flatten(0, 1)).unflatten(0, displacements.shape[:2])
            terms = placed if terms is None else placed + terms
        first, *rest = (
            attend(queries, keys[:, kind], 0.0 if terms is None else terms[:, kind])
            for kind, attend in enumerate(self.attentions)
        )
        return sum(rest, first)


def _displacements(query_xy: Tensor, key_xy: Tensor, unit: Tensor | float) -> Tensor:
    """From each query to each key, as [B, T, Q, K, 2]. By axis: a trailing one of two defeats vector units."""
    units: list[Tensor | float] = [unit[..., 0], unit[..., -1]] if isinstance(unit, Tensor) else [unit, unit]
    axes = zip(query_xy.unbind(-1), key_xy.unbind(-1), units, strict=True)
    return torch.stack([(keys[:, :, None] - queries[..., None]) / length for queries, keys, length in axes], -1)


class KeySet(NamedTuple):
    """Keys of all three point types, ready for any branch."""

    features: Tensor  # [B, T, K, C]
    xy: Tensor  # [B, T, K, 2]
    cell_xy: Tensor  # the same points without their sub-pixel offsets
    allowed: Tensor | None  # [B, T, Q or 1, K]


class Branch(nn.Module):
    """A bridge, and which of the keys it reads."""

    def __init__(self, bridge: Bridge, types: slice, subpixel: bool) -> None:
        super().__init__()
        self.bridge, self.types, self.subpixel = bridge, types, subpixel

    def forward(self, queries: Tensor, query_xy: Tensor, keys: KeySet, unit: Tensor | float) -> Tensor:
        """What is to be added to [B, Q, C] queries, which lie at [B, T, Q, 2] for the three types."""
        types = self.types
        xy = keys.xy if self.subpixel else keys.cell_xy
        allowed = None if keys.allowed is None else keys.allowed[:, types]
        return self.bridge.gather(queries, query_xy[:, types], keys.features[:, types], xy[:, types], unit, allowed)
