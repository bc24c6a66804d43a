"""Runs an export for the predictor."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.architectures import TightArchitecture
from tightbox.inference.exports.onnx_file import OnnxFile
from tightbox.inference.exports.openvino_file import OpenVinoFile, is_openvino
from tightbox.inference.exports.parts import CANVASES, DETECTING, REFINING, ExportFile, Session
from tightbox.inference.model import GPU_BATCH_PIXELS, Model

PLAIN_RUNS = 8  # of one shape, before the runtime plans for it
MOST_PLANS = 4  # each holds a copy of the weights


class ExportBackend:
    """A small model spends a tenth of its time on working out sizes, so a shape that recurs gets its own session."""

    def __init__(self, file: ExportFile) -> None:
        self.file = file
        self.any_shape = file.compile(DETECTING)
        self.plans: dict[tuple[int, ...], Session] = {}
        self.most_plans = MOST_PLANS if isinstance(file.spec.architecture, TightArchitecture) else 0
        self.runs: Counter[tuple[int, ...]] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportBackend, (self.file,)  # sessions can't be copied, so a copy starts its own

    def run(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], threshold: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
        boxes, scores, labels = self._session(images.shape)([images, sizes, np.array(threshold, np.float32)])
        return boxes, scores, labels

    def refine(
        self, images: NDArray[np.uint8], sizes: NDArray[np.int64], boxes: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        if not boxes.size:
            return boxes.copy(), boxes.copy()
        refined, confidence = self._refining([images, sizes, boxes.astype(np.float32)])
        return refined, confidence

    @cached_property
    def _refining(self) -> Session:
        return self.file.compile(REFINING)

    def _session(self, shape: tuple[int, ...]) -> Session:
        self.runs[shape] += 1
        if shape not in self.plans and self.runs[shape] > PLAIN_RUNS and len(self.plans) < self.most_plans:
            sizes = {str(name): size for name, size in zip(CANVASES.shape, shape, strict=True)}
            self.plans[shape] = self.file.compile(DETECTING.fixed(sizes))
        return self.plans.get(shape, self.any_shape)


def open_export(path: Path, device: str | None) -> ExportFile:
    return OpenVinoFile(path, device) if is_openvino(path) else OnnxFile(path, device)


def load_export(path: Path, device: str | None) -> Model:
    file = open_export(path, device)
    # On a CPU one canvas at a time is fastest: its maps stay in the cache, and its shape recurs.
    return Model(ExportBackend(file), file.spec, 1 if file.on_cpu else GPU_BATCH_PIXELS)
