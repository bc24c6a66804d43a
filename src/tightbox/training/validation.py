"""Scoring a network in training: each process takes its share of the images, for as long as there is time."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tightbox.datasets import Dataset, Split
from tightbox.evaluation import Metrics, Results, collect_results, score_results
from tightbox.inference import Model
from tightbox.inference.model import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS
from tightbox.inference.plan import Plan
from tightbox.models.backend import TorchBackend
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec
from tightbox.training.signals import StopRequest
from tightbox.training.team import Team

SETTING_UP_SECONDS, SETTING_UP_AGAIN_SECONDS = 1.0, 0.3
CANVAS_COST = 1.0  # of a canvas's training time, decoding included, with room to spare
LONGEST_STRETCH = 3.0  # seconds between looks at the clock and at signals
SCORING_SHARE = 0.1  # of the time, kept for turning detections into metrics


class _Stretch(NamedTuple):
    images: NDArray[np.int64]
    results: Results
    seconds: float


class Validator:
    def __init__(self, dataset: Dataset, split: Split, spec: ModelSpec, device: torch.device, team: Team) -> None:
        self.dataset, self.split, self.spec, self.device, self.team = dataset, split, spec, device, team
        plan = Plan.choose(spec, None, None, False)
        sizes, counts = np.unique(split.sizes, axis=0, return_counts=True)
        self.canvases = int(np.dot([len(plan.views(*size)) for size in sizes.tolist()], counts))
        self.measured_seconds: float | None = None
        self.idle_since = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self.idle_since

    def expected_seconds(self, seconds_per_canvas: float) -> float:
        """What a whole validation should take, given the time to train on a canvas."""
        if self.measured_seconds is None:
            return SETTING_UP_SECONDS + CANVAS_COST * seconds_per_canvas * self.canvases
        return SETTING_UP_AGAIN_SECONDS + 1.25 * self.measured_seconds

    def __call__(self, network: Detector, stop: StopRequest, deadline: float = math.inf) -> Metrics | None:
        """The metrics of the images that there was time for, on every process; None if they hold no object."""
        began = time.monotonic()
        seconds = self.team.from_leader(lambda: deadline - began) * (1 - SCORING_SHARE)
        pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        model = Model(TorchBackend(network, self.device), self.spec, pixels)
        # Shuffled, so that a part stands for the whole.
        share = np.random.default_rng(0).permutation(len(self.split))[self.team.rank :: self.team.size]
        parts = [part for own in self.team.gather(self._predict(model, share, stop, began + seconds)) for part in own]
        predicted = time.monotonic()
        metrics = self._score(parts) if parts else None
        self.idle_since = time.monotonic()
        if parts:
            # The first images pay for warming up, which will not be paid again.
            longest = max(reversed(parts), key=lambda part: len(part.images))
            predicting = longest.seconds / len(longest.images) * len(share)
            scoring = max(time.monotonic() - predicted, SCORING_SHARE * predicting)
            self.measured_seconds = predicting + scoring
        return metrics

    def _predict(self, model: Model, share: NDArray[np.int64], stop: StopRequest, deadline: float) -> list[_Stretch]:
        parts, done, count = [], 0, 1 if math.isfinite(deadline) else self._images_in_a_stretch
        while done < len(share) and count and not stop.number:
            began, images = time.monotonic(), share[done : done + count]
            results = collect_results(model, self.dataset, self.split.subset(images))
            parts.append(_Stretch(images, replace(results, images=images[results.images]), time.monotonic() - began))
            done += len(images)
            per_image, left = max(parts[-1].seconds / len(images), 1e-6), deadline - time.monotonic()
            # Without a deadline the parts are fixed, as a score can move in its last digit with the batch.
            affordable = max(1, int(min(LONGEST_STRETCH, left / 2) / per_image)) if left > per_image else 0
            count = affordable if math.isfinite(deadline) else self._images_in_a_stretch
        return parts

    @property
    def _images_in_a_stretch(self) -> int:
        pixels = self.canvases / len(self.split) * self.spec.preprocessing.long_side**2
        return math.ceil(4 * (CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS) / pixels)

    def _score(self, parts: list[_Stretch]) -> Metrics | None:
        scored = np.sort(np.concatenate([part.images for part in parts]))
        split = self.split.subset(scored)
        if split.truth.crowd.all():
            return None
        columns = zip(*((found.images, found.boxes, found.scores, found.labels) for _, found, _ in parts), strict=True)
        images, boxes, scores, labels = map(np.concatenate, columns)
        rows = np.argsort(images, kind="stable")  # ties between scores fall as they do in `evaluate`
        results = Results(np.searchsorted(scored, images[rows]), boxes[rows], scores[rows], labels[rows])
        return score_results(results, self.dataset, split)
