"""A running average of a network's weights."""

import copy

import torch
from torch import Tensor

from tightbox.nn.detector import Detector


class WeightAverage:
    """Covers about the last tenth of the steps so far, so it suits a run of any length."""

    def __init__(self, network: Detector) -> None:
        self.network = copy.deepcopy(network)
        self.sources, self.averages = _changing(network), _changing(self.network)
        self.network.eval().requires_grad_(False)

    @torch.no_grad()
    def update(self, step: int) -> None:
        torch._foreach_lerp_(self.averages, self.sources, max(10 / (step + 10), 1e-4))


def _changing(network: Detector) -> list[Tensor]:
    statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()]
    return [weight for weight in network.parameters() if weight.requires_grad] + statistics
