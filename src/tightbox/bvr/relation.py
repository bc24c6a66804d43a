"""The object relation module (Hu et al., 2018), which RelationNet++ compares with and combines with BVR."""

import torch
from torch import Tensor, nn

from tightbox.bvr.attention import SHUT_OUT, KeyAttention
from tightbox.bvr.geometry import as_log_weight, sine_embedding
from tightbox.nn.boxes import centers, extents, take
from tightbox.nn.layers import initialize, without_autocast

EMBEDDING = 64


def relative_geometry(boxes: Tensor, keys: Tensor) -> Tensor:
    """Embed how each of [B, R, 4] boxes lies to the [B, K] of them that are keys, as [B, R, K, EMBEDDING]."""
    others = take(boxes, keys)[:, None]
    sizes = extents(boxes[:, :, None]).clamp(min=1)
    apart = ((centers(boxes[:, :, None]) - centers(others)).abs() / sizes).clamp(min=1e-3)
    ratios = torch.cat([apart, sizes / extents(others).clamp(min=1)], -1)
    return sine_embedding(100 * ratios.log(), EMBEDDING // 8).flatten(-2)


class Relation(nn.Module):
    """Each region's vector gathers from those of the key regions. It starts as the identity."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = KeyAttention(width, heads)
        self.geometry = nn.Linear(EMBEDDING, heads)
        initialize(self.attention.output, 0.0)
        initialize(self.geometry, 0.01, bias=1.0)  # clear of the clamp, under which it would get no gradient

    def forward(self, vectors: Tensor, embedded: Tensor, keys: Tensor, allowed: Tensor) -> Tensor:
        """Enrich [B, R, C] vectors from the [B, K] of them that are keys, as far as those are [B, K] allowed."""
        with without_autocast(vectors):
            term = as_log_weight(self.geometry(embedded)).permute(0, 3, 1, 2) + (~allowed * SHUT_OUT)[:, None, None]
        # With no key allowed, the softmax would otherwise spread over those that are not.
        gathered = self.attention(vectors, take(vectors, keys), term) * allowed.any(1)[:, None, None]
        return (vectors + gathered).relu_()
