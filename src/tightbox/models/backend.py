"""Runs a torch network for the torch-free predictor."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tightbox.bvr.geometry import fix_maps_for_good
from tightbox.bvr.many_queries import chunk_bridges
from tightbox.models.devices import keep_freed_memory
from tightbox.models.gpu import GpuRunner
from tightbox.models.tight import TightDetector
from tightbox.nn.detector import Detector
from tightbox.nn.folding import fold_norms_for_good
from tightbox.nn.fused import fuse_layers


class TorchBackend:
    """Holds its own copy of the network, tuned for inference. Without `float32`, a GPU uses half precision."""

    def __init__(self, network: Detector, device: torch.device, float32: bool = False) -> None:
        keep_freed_memory()
        self.device = device
        self.network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
        followers = fold_norms_for_good(self.network)
        fix_maps_for_good(self.network)
        if device.type == "cpu":
            fuse_layers(self.network, followers)
            chunk_bridges(self.network)
        self.gpu = GpuRunner(self.network, device, float32) if device.type == "cuda" else None

    def run(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], threshold: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
        boxes, scores, labels = self._call(lambda *batch: self.network(*batch, threshold), images, sizes)
        return boxes, scores, labels

    def refine(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], boxes: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Tighten [B, R, 4] boxes. Returns them, not clipped, and each side's [B, R, 4] confidence."""
        assert isinstance(self.network, TightDetector)
        tightened, confidence = self._call(self.network.refine, images, sizes, boxes)
        return tightened, confidence

    @torch.inference_mode()
    def _call(self, method: Callable[..., Iterable[Any]], *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        def work() -> list[NDArray[Any]]:
            outputs = method(*(torch.from_numpy(array).to(self.device) for array in arrays))
            return [output.cpu().numpy() for output in outputs]

        if self.gpu is not None:
            return self.gpu(work, arrays[0].shape)
        with torch.autocast("cpu", enabled=False):
            return work()
