"""The attention's geometry term: how much a key matters for where it lies (RelationNet++ 3.1 and 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tightbox.nn.layers import without_autocast

HIDDEN_AT_ONCE = 2**22  # values of a shared map's hidden layer: 16 MB


def sine_embedding(values: Tensor, frequencies: int) -> Tensor:
    """Map [...] values to [..., 2 * frequencies] sines and cosines."""
    angles = values[..., None] * 1000 ** (-torch.arange(frequencies, device=values.device) / frequencies)
    return torch.cat([angles.sin(), angles.cos()], -1)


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
        return sine_embedding(coordinates, self.hidden.in_features // 4)

    def by_axis(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer is a(u) + b(v), so a map never builds its embedding. Returns those two [..., width] parts."""
        along_u, along_v = self.hidden.weight.chunk(2, dim=1)
        return functional.linear(self.embed(u), along_u, self.hidden.bias), functional.linear(self.embed(v), along_v)

    def join(self, along_u: Tensor, along_v: Tensor) -> Tensor:
        return self.output((along_u + along_v).relu_())

    def forward(self, u: Tensor, v: Tensor) -> Tensor:
        """Broadcast u and v to [..., heads]."""
        return self.join(*self.by_axis(u, v))


class SharedMap(nn.Module):
    """Looks displacements up in one map of (size + 1) x (size + 1) nodes, clamped at its border."""

    fixed: Tensor | None

    def __init__(self, width: int, heads: int, size: int, log: bool = True) -> None:
        super().__init__()
        self.size, self.log = size, log
        self.register_buffer("fixed", None, persistent=False)
        self.network = GeometryNetwork(width, heads)

    def values(self) -> Tensor:
        """The [heads, size + 1, size + 1] map; rows are v and columns are u."""
        if self.fixed is not None:
            return self.fixed
        nodes = torch.arange(self.size + 1, device=self.network.hidden.weight.device) - self.size / 2
        rows = max(1, HIDDEN_AT_ONCE // (len(nodes) * self.network.hidden.out_features))
        if rows >= len(nodes):
            return self.network(nodes[None, :], nodes[:, None]).permute(2, 0, 1)
        # The hidden layer is many times the map's size and only a sum to redo, so the backward pass does not keep it.
        along_u, along_v = self.network.by_axis(nodes[None, :], nodes[:, None])
        strips = [checkpoint(self.network.join, along_u, strip, use_reentrant=False) for strip in along_v.split(rows)]
        return torch.cat(strips).permute(2, 0, 1)

    def forward(self, displacements: Tensor) -> Tensor:
        """Map [B, Q, K, 2] displacements, in nodes, to the [B, heads, Q, K] term that is added before the softmax."""
        with without_autocast(displacements):
            values = self.values().expand(displacements.shape[0], -1, -1, -1)
            # Without aligned corners this stretches by (size + 1) / size, as the release's checkpoints expect.
            points = displacements * (2 / self.size)
            # The same as padding_mode="border", at which ONNX Runtime is five times slower.
            outermost = self.size / (self.size + 1)
            found = functional.grid_sample(values, points.clamp(-outermost, outermost), align_corners=False)
            return as_log_weight(found) if self.log else found


class DirectGeometry(nn.Module):
    """Runs the network on every displacement. It takes and gives what `SharedMap` does."""

    def __init__(self, width: int, heads: int, log: bool) -> None:
        super().__init__()
        self.log = log
        self.network = GeometryNetwork(width, heads)

    def forward(self, displacements: Tensor) -> Tensor:
        with without_autocast(displacements):
            found = self.network(*displacements.unbind(-1)).permute(0, 3, 1, 2)
            return as_log_weight(found) if self.log else found


def as_log_weight(term: Tensor) -> Tensor:
    """Make the term a factor on the attention's weights, as relation networks and the release do."""
    return term.clamp(min=1e-6).log()


@torch.no_grad()
def fix_maps_for_good(network: nn.Module) -> None:
    """Compute each shared map once, for inference. The network can no longer be trained."""
    for part in network.modules():
        if isinstance(part, SharedMap):
            part.fixed = part.values()
