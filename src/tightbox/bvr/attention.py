"""The BVR module: queries attend to keys of another representation (RelationNet++ 3.1)."""

import torch
from torch import Tensor, nn


class KeyAttention(nn.Module):
    """Multi-head attention to the keys of one point type."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        bound = (6 / (4 * width)) ** 0.5  # Xavier's, for the three projections stacked as one matrix
        for layer in (self.query, self.key_value):
            nn.init.uniform_(layer.weight, -bound, bound)
        for layer in (self.query, self.key_value, self.output):
            nn.init.zeros_(layer.bias)

    def forward(self, queries: Tensor, keys: Tensor, geometry: Tensor) -> Tensor:
        """What [B, Q, C] queries gather from [B, K, C] keys, given the [B, heads, Q, K] geometry term."""
        query = self.query(queries).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        key, value = self.key_value(keys).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        appearance = query @ (key.mT * key.shape[-1] ** -0.5)
        weights = (appearance + geometry).softmax(-1).to(value.dtype)
        return self.output((weights @ value).transpose(1, 2).flatten(2))


class Bridge(nn.Module):
    """Enriches one branch's features from one or more point types, which share a geometry term."""

    def __init__(self, width: int, heads: int, types: int, geometry: nn.Module) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(KeyAttention(width, heads) for _ in range(types))
        self.geometry = geometry

    def forward(self, queries: Tensor, query_xy: Tensor, keys: Tensor, key_xy: Tensor, unit: Tensor | float) -> Tensor:
        """Enrich [B, Q, C] queries at [B, T, Q, 2] from [B, T, K, C] keys at [B, T, K, 2].

        `unit` is the geometry's unit of length in pixels, a number or broadcastable to [B, T, Q, K, 2].
        """
        displacements = (key_xy[:, :, None] - query_xy[:, :, :, None]) / unit
        terms = self.geometry(displacements.flatten(0, 1)).unflatten(0, displacements.shape[:2])
        gathered = [attend(queries, keys[:, kind], terms[:, kind]) for kind, attend in enumerate(self.attentions)]
        return torch.relu(sum(gathered, queries))
