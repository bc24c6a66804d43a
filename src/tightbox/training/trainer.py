"""One optimization step."""

import torch
from torch import Tensor

from tightbox.models.devices import keep_freed_memory
from tightbox.nn.detector import Detector
from tightbox.training.average import WeightAverage
from tightbox.training.batches import Batch
from tightbox.training.freezing import prepare_for_training
from tightbox.training.optimizers import build_optimizers, rate_factor
from tightbox.training.recipe import Recipe


class Trainer:
    def __init__(self, network: Detector, recipe: Recipe, batch: int, device: torch.device) -> None:
        keep_freed_memory()
        self.network, self.recipe, self.device = network.to(device), recipe, device
        prepare_for_training(network, recipe)
        self.optimizers = build_optimizers(network, recipe, batch)
        self.average = WeightAverage(network) if recipe.average else None
        self.half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.steps = 0

    @property
    def result(self) -> Detector:
        """The network to validate and save."""
        return self.average.network if self.average else self.network

    def step(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Learn from one batch, `progress` of the way through the run, and return its losses."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.half):
            losses = self.network.losses(*batch.to(self.device))
        torch.stack(list(losses.values())).sum().backward()
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm, foreach=True)
        factor = rate_factor(self.recipe, self.steps, progress)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * factor
            optimizer.step()
            optimizer.zero_grad()
        if self.average:
            self.average.update(self.steps)
        self.steps += 1
        return {name: loss.detach() for name, loss in losses.items()}
