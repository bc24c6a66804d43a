"""BVR's attention for a CPU, where every cell of a pyramid is a query."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.bvr.attention import Bridge, KeyAttention

QUERIES_AT_ONCE = 2048  # for each thread, so that their weights stay in the cache
LEAST_QUERIES = 1024


class _ChunkedBridge(Bridge):
    """Gives each thread a chunk of the queries, since torch looks a map up with one thread for each image.

    Queries are the innermost axis: neighbours read neighbouring nodes of the map, and they fill the vector units.
    """

    def gather(
        self,
        queries: Tensor,
        query_xy: Tensor,
        keys: Tensor,
        key_xy: Tensor,
        unit: Tensor | float,
        allowed: Tensor | None = None,
    ) -> Tensor:
        images, count, _ = queries.shape
        if allowed is not None or count < LEAST_QUERIES:
            return super().gather(queries, query_xy, keys, key_xy, unit, allowed)
        units = torch.as_tensor(unit).expand(images, 1, count, 1, 2)[:, 0, :, 0]
        query_xy, parts = query_xy.expand(images, -1, -1, -1), []
        for kind, attention in enumerate(self.attentions):
            assert isinstance(attention, KeyAttention)
            each = zip(queries, query_xy[:, kind], keys[:, kind], key_xy[:, kind], units, strict=True)
            parts.append(attention.output(torch.stack([self._attend(attention, *image) for image in each])))
        return sum(parts[1:], parts[0])

    def _attend(
        self, attention: KeyAttention, queries: Tensor, query_xy: Tensor, keys: Tensor, key_xy: Tensor, units: Tensor
    ) -> Tensor:
        """One image's and one type's [Q, channels of all heads], before the output projection."""
        assert attention.query is not None and self.geometry is not None
        threads, count = torch.get_num_threads(), len(queries)
        rounds = -(-count // (threads * QUERIES_AT_ONCE))

        def chunks(rows: Tensor) -> Tensor:
            """From [Q, C] to [rounds, threads, C, queries of a chunk]."""
            padded = functional.pad(rows, (0, 0, 0, -count % (rounds * threads)), value=1.0)
            return padded.unflatten(0, (rounds, threads, -1)).mT.contiguous()

        both = attention.key_value(keys).unflatten(-1, (2, attention.heads, -1)).permute(1, 2, 0, 3)
        depth, (key, value) = both.shape[-1], both.repeat(1, threads, 1, 1)  # each [threads * heads, K, depth]
        gathered = []
        for query, xy, unit in zip(*map(chunks, (attention.query(queries), query_xy, units)), strict=True):
            apart = [(key_xy[:, axis, None] - xy[:, axis, None]) / unit[:, axis, None] for axis in (0, 1)]
            logits = self.geometry(torch.stack(apart, -1)).flatten(0, 1)
            logits.baddbmm_(key, query.view(len(key), depth, -1), alpha=depth**-0.5)
            gathered.append((value.mT @ logits.softmax(1)).view_as(query).mT.flatten(0, 1))
        return torch.cat(gathered)[:count]


def chunk_bridges(network: nn.Module) -> None:
    """For inference. Bridges that lack one of the attention's two terms stay as they are."""
    for bridge in network.modules():
        if type(bridge) is Bridge and bridge.geometry is not None and bridge.attentions[0].query is not None:
            bridge.__class__ = _ChunkedBridge
