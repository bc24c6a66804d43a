"""The attention's geometry term: how much a key matters for where it lies (RelationNet++ 3.1 and 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class GeometryNetwork(nn.Module):
    """A sine embedding of a displacement (u, v), then two layers that give one value for each head."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, heads)
        for layer in (self.hidden, self.output):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def embed(self, coordinates: Tensor) -> Tensor:
        """Map [...] coordinates on one axis to [..., width / 2] sines and cosines."""
        quarter = self.hidden.in_features // 4
        angles = coordinates[..., None] * 1000 ** (-torch.arange(quarter, device=coordinates.device) / quarter)
        return torch.cat([angles.sin(), angles.cos()], -1)

    def forward(self, u: Tensor, v: Tensor) -> Tensor:
        """Broadcast u and v to [..., heads]. The first layer is a(u) + b(v), so a map never builds its embedding."""
        along_u, along_v = self.hidden.weight.chunk(2, dim=1)
        hidden = functional.linear(self.embed(u), along_u, self.hidden.bias) + functional.linear(self.embed(v), along_v)
        return self.output(hidden.relu_())


class SharedMap(nn.Module):
    """Looks displacements up in one map of (size + 1) x (size + 1) nodes, clamped at its border."""

    def __init__(self, width: int, heads: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.network = GeometryNetwork(width, heads)

    def values(self) -> Tensor:
        """The [heads, size + 1, size + 1] map; rows are v and columns are u."""
        nodes = torch.arange(self.size + 1, device=self.network.hidden.weight.device) - self.size / 2
        return self.network(nodes[None, :], nodes[:, None]).permute(2, 0, 1)

    def forward(self, displacements: Tensor) -> Tensor:
        """Map [B, Q, K, 2] displacements, in nodes, to the [B, heads, Q, K] term that is added before the softmax."""
        with torch.autocast(displacements.device.type, enabled=False):
            values = self.values().expand(len(displacements), -1, -1, -1)
            # Without aligned corners this stretches by (size + 1) / size, as the release's checkpoints expect.
            points = displacements * (2 / self.size)
            found = functional.grid_sample(values, points, padding_mode="border", align_corners=False)
            return found.clamp(min=1e-6).log()
