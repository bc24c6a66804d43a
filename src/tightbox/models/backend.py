"""Runs a torch network for the torch-free predictor."""

import copy
from collections import Counter
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray

from tightbox.bvr.geometry import fix_maps_for_good
from tightbox.models.devices import keep_freed_memory
from tightbox.models.tight import TightDetector
from tightbox.nn.detector import Detector
from tightbox.nn.folding import fold_norms_for_good

PLAIN_RUNS = 16  # of one shape, before cuDNN plans for it


class TorchBackend:
    """Holds its own copy of the network, tuned for inference."""

    def __init__(self, network: Detector, device: torch.device) -> None:
        keep_freed_memory()
        self.device = device
        self.runs: Counter[tuple[int, ...]] = Counter()
        self.network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
        fold_norms_for_good(self.network)
        fix_maps_for_good(self.network)

    @torch.inference_mode()
    def run(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], threshold: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
        batch = torch.from_numpy(images).to(self.device), torch.from_numpy(sizes).to(self.device)
        with self._kernels(images.shape):
            boxes, scores, labels = (field.cpu().numpy() for field in self.network(*batch, threshold))
        return boxes, scores, labels

    @torch.inference_mode()
    def refine(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], boxes: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Tighten [B, R, 4] boxes. Returns them, not clipped, and each side's [B, R, 4] confidence."""
        assert isinstance(self.network, TightDetector)
        batch = (torch.from_numpy(array).to(self.device) for array in (images, sizes, boxes))
        with self._kernels(images.shape):
            tightened, confidence = self.network.refine(*batch)
        assert confidence is not None
        return tightened.cpu().numpy(), confidence.cpu().numpy()

    def _kernels(self, shape: tuple[int, ...]) -> AbstractContextManager[object]:
        """cuDNN takes about a second to plan for each new shape, which a folder of mixed photos never repays.

        Its shortened floats are off too, so that an image gives the same boxes in any batch and on a CPU.
        """
        if self.device.type != "cuda":
            return nullcontext()
        self.runs[shape] += 1
        return torch.backends.cudnn.flags(enabled=self.runs[shape] > PLAIN_RUNS, allow_tf32=False)
