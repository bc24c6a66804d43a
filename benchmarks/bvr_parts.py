"""What BVR's place, keys and width are worth in a trained `tight` model, as AP on the validation split.

Training anew varies by more than any of these, so every variant shares one model's other weights. Places and keys
are changed in the trained model. For the widths, fresh BVR modules learn side by side while the rest stays frozen.
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import torch
from msgspec.structs import replace
from tables import table_head, table_row
from torch import Tensor, nn

import tightbox
from tightbox.bvr.attention import KeyAttention
from tightbox.bvr.candidates import HEADS
from tightbox.datasets import Dataset, evaluation_split
from tightbox.evaluation import evaluate_model
from tightbox.inference import Model
from tightbox.model_file import locate
from tightbox.models.backend import TorchBackend
from tightbox.models.saving import load_network
from tightbox.models.tight import TightDetector
from tightbox.spec import ModelSpec
from tightbox.training.batches import Request
from tightbox.training.feeding import batches_for
from tightbox.training.options import GIGABYTE, Options
from tightbox.training.plan import make_plan
from tightbox.training.rarity import class_weights

CPU = torch.device("cpu")
PLACES = {"Left out": ("classes", "boxes"), "Centres alone": ("boxes",), "Corners alone": ("classes",)}
BATCH, RATE = 4, 2e-3
Variants = Iterator[tuple[str, TightDetector]]


class Recalled(nn.Module):
    """Stands in for a frozen part, whose output all variants share."""

    output: list[Tensor]

    def forward(self, _: object) -> list[Tensor]:
        return self.output


def attentions(module: nn.Module) -> list[KeyAttention]:
    return [part for part in module.modules() if isinstance(part, KeyAttention)]


def silence(attention: KeyAttention) -> KeyAttention:
    for weight in attention.output.parameters():
        nn.init.zeros_(weight)
    return attention


def edited(network: TightDetector) -> Variants:
    yield "As trained", network
    for name, silent in PLACES.items():
        variant = copy.deepcopy(network)
        for bridge in silent:
            for attention in attentions(getattr(variant.enricher, bridge)):
                silence(attention)
        yield name, variant
    for keys in (4, 64):
        variant = copy.deepcopy(network)
        variant.enricher.keys = keys
        yield f"{keys} keys", variant
    variant = copy.deepcopy(network)
    variant.shape = replace(network.shape, candidates=1024)
    yield "On 1,024 cells", variant


def retrained(network: TightDetector, path: Path, dataset: Dataset, widths: list[int], steps: int) -> Variants:
    train = dataset.splits["train"]
    record = make_plan(Options(start=str(path)), dataset, train, CPU)
    batches = batches_for(train, record, GIGABYTE)
    rarity = class_weights(train.class_counts(len(dataset.names)), record.recipe.rare_weight)
    network.class_weights.copy_(torch.from_numpy(rarity))
    backbone, pyramid = Recalled(), Recalled()
    variants = {width: copy.deepcopy(network).requires_grad_(False) for width in widths}
    for width, variant in variants.items():
        variant.backbone, variant.pyramid, variant.refiner = backbone, pyramid, None
        for bridge in (variant.enricher.classes, variant.enricher.boxes):
            fresh = (silence(KeyAttention(network.shape.width, HEADS, width)) for _ in bridge.attentions)
            bridge.attentions = nn.ModuleList(fresh)
    weights = [weight for variant in variants.values() for weight in variant.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, steps)
    for step in range(steps):
        batch = batches[Request(range(step * BATCH, (step + 1) * BATCH), calm=False)]
        with torch.no_grad():
            backbone.output = network.backbone(network.normalize(batch.images, batch.sizes))
            pyramid.output = network.pyramid(backbone.output[1:])
        optimizer.zero_grad()
        for variant in variants.values():
            sum(variant.losses(*batch).values()).backward()
        optimizer.step()
        schedule.step()
    for width, variant in variants.items():
        variant.backbone, variant.pyramid, variant.refiner = network.backbone, network.pyramid, network.refiner
        yield f"Fresh, {width} wide", variant


def score(network: TightDetector, spec: ModelSpec, dataset: Dataset) -> float:
    model = Model(TorchBackend(network, CPU), spec, 400_000)
    return evaluate_model(model, dataset, evaluation_split(dataset)[1])["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--race", type=Path, required=True, help="what race.py leaves")
    parser.add_argument("--run", default="tight-s-300-0")
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 48, 96])
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()
    torch.manual_seed(0)
    scores: dict[str, list[float]] = {}
    for data in args.data:
        dataset, path = tightbox.read_dataset(data), locate(args.race / f"{data.name}-{args.run}")
        network, spec = load_network(path)
        for name, variant in (*edited(network), *retrained(network, path, dataset, args.widths, args.steps)):
            scores.setdefault(name, []).append(score(variant, spec, dataset))
    print(table_head(["BVR", *(data.name for data in args.data), "Mean"]))
    for name, row in scores.items():
        print(table_row([name, *(f"{value:.1f}" for value in (*row, mean(row)))]))


if __name__ == "__main__":
    main()
