"""Gradients of fixed batches: alone when imported, and as one of two processes when run."""

import sys
from pathlib import Path

import torch
from training.tiny import drawn_batch, narrow_spec

from tightbox.models.build import build
from tightbox.training.distributed import meet
from tightbox.training.recipe import Recipe
from tightbox.training.trainer import Trainer

MODELS = ("tight-s", "atss-sabl-bvr", "faster-rcnn-sabl-bvr")
BATCHES = {  # seeds, those without objects, and where BatchNorm is frozen
    "full": (range(4), (), "all"),
    "half empty": (range(4), (1, 3), "all"),
    "half empty, live norms": (range(4), (1, 3), "none"),
    "uneven, live norms": (range(3), (), "none"),
}


def compute(name, kind, rank=0, size=1):
    """The losses, the gradients and BatchNorm's new statistics."""
    torch.manual_seed(0)
    seeds, empty, frozen = BATCHES[kind]
    recipe = Recipe(frozen_stride=0, frozen_norms=frozen, frozen_depthwise=False, average=False)
    trainer = Trainer(build(narrow_spec(name)), recipe, len(seeds), torch.device("cpu"))
    losses = trainer.backward(drawn_batch(seeds[rank::size], empty))
    gradients = {key: weight.grad for key, weight in trainer.network.named_parameters() if weight.grad is not None}
    return losses, gradients, dict(trainer.network.named_buffers())


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    with meet(folder, "cpu", rank, 2):
        results = {(name, kind): compute(name, kind, rank, 2) for name in MODELS for kind in BATCHES}
    torch.save(results, folder / f"{rank}.pt")
