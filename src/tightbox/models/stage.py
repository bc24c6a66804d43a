"""One stage of a two-stage detector: pooled regions in, classes and boxes out."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tightbox.bvr.attention import Branch, KeySet
from tightbox.bvr.points import box_points
from tightbox.bvr.regions import geometry_unit
from tightbox.bvr.relation import Relation, relative_geometry
from tightbox.models.localization import Localization
from tightbox.models.proposals import Regions
from tightbox.nn.boxes import take
from tightbox.nn.detector import Predictions, Targets
from tightbox.nn.layers import in_float32, initialize
from tightbox.nn.losses import normalizer
from tightbox.nn.matchers import Matches
from tightbox.nn.rules import MaxIoUMatcher
from tightbox.nn.selection import marked_rows
from tightbox.nn.tracing import at_most
from tightbox.sabl.side_aware import SideAware


@dataclass(frozen=True)
class StageRules:
    matcher: MaxIoUMatcher
    localization: Localization
    class_boxes: bool = False
    relation_keys: int = 128


class RegionVectors(nn.Module):
    """Optional convolutions, then fully connected layers, each followed by a relation module if there are any."""

    def __init__(self, convs: nn.Module, inputs: int, hidden: int, layers: int, relation_heads: int) -> None:
        super().__init__()
        self.convs, self.width = convs, hidden
        self.layers = nn.ModuleList()
        for index in range(layers):
            layer = nn.Linear(hidden if index else inputs, hidden)
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
            self.layers.append(layer)
        self.relations = nn.ModuleList(Relation(hidden, relation_heads) for _ in range(layers) if relation_heads)

    def first(self, pooled: Tensor) -> Tensor:
        return self.layers[0](self.convs(pooled.flatten(0, 1)).flatten(1)).relu_().unflatten(0, pooled.shape[:2])

    def rest(self, vectors: Tensor, regions: Regions, key_count: int) -> Tensor:
        if self.relations:
            # Injected truth is never a key: it would tell the others where the objects are.
            rank, keys = regions.rank.topk(at_most(key_count, vectors.shape[1]), largest=False)
            embedded = relative_geometry(regions.boxes, keys)
        for index, layer in enumerate(self.layers):
            if index:
                vectors = layer(vectors).relu_()
            if self.relations:
                vectors = self.relations[index](vectors, embedded, keys, rank.isfinite())
        return vectors


class Stage(nn.Module):
    """Classifies every region, and localizes those that are asked for.

    BVR enriches each branch after the first fully connected layer, before any relation module. Side-aware
    localization has no such layer, so there the query is the region's mean, and what it gathers is added to every bin.
    """

    def __init__(
        self,
        vectors: RegionVectors,
        sides: SideAware | None,
        classes: int,
        rules: StageRules,
        branches: tuple[Branch | None, Branch | None] = (None, None),
    ) -> None:
        super().__init__()
        self.vectors, self.sides, self.rules = vectors, sides, rules
        self.class_branch, self.box_branch = branches
        self.classify = nn.Linear(vectors.width, classes + 1)  # background last
        initialize(self.classify, 0.01)
        if sides is None:
            channels = rules.localization.localizer.channels
            self.locate = nn.Linear(vectors.width, (classes if rules.class_boxes else 1) * channels)
            initialize(self.locate, 0.001)

    def class_parameters(self) -> list[str]:
        layers = ["classify", "locate"] if self.rules.class_boxes else ["classify"]
        return [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]

    def forward(self, pooled: Tensor, regions: Regions, keys: KeySet | None) -> tuple[Tensor, Tensor]:
        """The [B, R, classes + 1] logits of [B, R, C, S, S] regions, and the features that `box_outputs` reads."""
        first = self.vectors.first(pooled)

        def finish(branch: Branch | None) -> Tensor:
            vectors = first if branch is None else (first + _gather(branch, first, regions.boxes, keys)).relu_()
            return self.vectors.rest(vectors, regions, self.rules.relation_keys)

        for_classes = finish(self.class_branch)
        logits = self.classify(for_classes).float()
        if self.sides is not None:
            return logits, pooled
        return logits, for_classes if self.class_branch is self.box_branch else finish(self.box_branch)

    def box_outputs(self, features: Tensor, boxes: Tensor, keys: KeySet | None, rows: Tensor | None = None) -> Tensor:
        """The localizer's [B, Q, classes or 1, channels] outputs at [B, Q] of the [B, R, 4] boxes, or at all."""
        if rows is not None:
            images = torch.arange(rows.shape[0], device=rows.device)[:, None]
            features, boxes = features[images, rows], take(boxes, rows)
        if self.sides is None:
            return in_float32(self.locate, features).unflatten(-1, (-1, self.rules.localization.localizer.channels))
        if self.box_branch is not None:
            features = features + _gather(self.box_branch, features.mean((3, 4)), boxes, keys)[..., None, None]
        return self.sides(features.flatten(0, 1)).unflatten(0, boxes.shape[:2])[:, :, None]

    def candidates(self, scores: Tensor, priors: Tensor, outputs: Tensor, sizes: Tensor, floor: float) -> Predictions:
        """One candidate for each of [B, Q, classes] scores; those up to `floor` become zero."""
        boxes, factors = self.rules.localization.decode(priors[:, :, None], outputs, sizes)
        labels = torch.arange(scores.shape[-1], device=scores.device).expand_as(scores)
        fields = boxes.expand(*scores.shape, 4), scores * (scores > floor) * factors, labels
        return Predictions(*(field.flatten(1, 2) for field in fields))

    def losses(
        self,
        logits: Tensor,
        features: Tensor,
        boxes: Tensor,
        keys: KeySet | None,
        matches: Matches,
        targets: Targets,
        most: int,
    ) -> dict[str, Tensor]:
        """Losses of sampled regions, each divided by their number. An image has at most `most` positives."""
        count = normalizer((~matches.ignored).sum())
        labels = targets.labels.gather(1, matches.objects)
        wanted = labels.masked_fill(~matches.positive, logits.shape[-1] - 1)
        entropy = functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none")

        rows = marked_rows(matches.positive, most)
        outputs = self.box_outputs(features, boxes, keys, rows)
        own_set = labels.gather(1, rows).clamp(max=outputs.shape[2] - 1)
        outputs = take(outputs.flatten(0, 1), own_set.reshape(-1, 1)).reshape(*rows.shape, -1)
        truth, shares = take(targets.boxes, matches.objects.gather(1, rows)), matches.positive.gather(1, rows) / count
        box_losses = self.rules.localization.losses(take(boxes, rows), outputs, truth, shares)
        return {"class": (entropy * ~matches.ignored.flatten()).sum() / count} | box_losses


def _gather(branch: Branch, queries: Tensor, boxes: Tensor, keys: KeySet | None) -> Tensor:
    return branch(queries, box_points(boxes), keys, geometry_unit(boxes))
