"""Choosing the layers to quantize: as many as the model's accuracy allows."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tightbox.datasets import Dataset, Split, evaluation_split
from tightbox.errors import TightboxError
from tightbox.evaluation import Metrics
from tightbox.evaluation.scoring import score_model
from tightbox.exporting.calibrating import Canvas, Layer, observe, run_trunk, trunk_layers
from tightbox.exporting.quantizing import Quantizer
from tightbox.images import to_rgb
from tightbox.inference import Model
from tightbox.inference.coco_results import match_classes
from tightbox.inference.exports.backend import PLAIN_RUNS
from tightbox.inference.files import Progress
from tightbox.inference.plan import Plan
from tightbox.spec import ModelSpec

logger = logging.getLogger(__name__)

LARGEST_LOSSES = {"AP": 1.0, "AP90": 2.0}
TRAINING_IMAGES, VALIDATION_IMAGES, PROBING_IMAGES = 100, 500, 4
PROBING_SIDE = 320  # pixels of each canvas
ERROR_STEP = 3  # each attempt allows so many times less error than the one before


@dataclass(frozen=True)
class Int8Outcome:
    """Both exports on the validation images, and their seconds for one image on this machine."""

    before: Metrics
    after: Metrics
    share: float  # of the multiplications that could be quantized
    seconds_before: float
    seconds_after: float

    def __str__(self) -> str:
        changes = ", ".join(
            f"{key} {self.before[key]:.1f} -> {self.after[key]:.1f} ({self.after[key] - self.before[key]:+.1f})"
            for key in LARGEST_LOSSES
        )
        verdict = "" if self.seconds_after < self.seconds_before else " On this machine, float32 is the faster."
        return (
            f"In int8, on {self.after.images} validation images: {changes}.\n"
            f"{self.share:.0%} of the trunk's work is quantized. An image takes {1000 * self.seconds_after:.1f} ms, "
            f"against {1000 * self.seconds_before:.1f} in float32.{verdict}"
        )


class Judge:
    """The images that calibrate an export, and those on which it must keep its accuracy."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, progress: Progress | None) -> None:
        match_classes(spec.names, dataset.names)  # refuses another model's dataset before any work
        self.dataset, self.spec, self.progress = dataset, spec, progress
        # With `covered`, a dataset that is too small for a hold-out is scored whole.
        _, validation = evaluation_split(dataset, group=spec.hold_out_group, covered=lambda _: np.arange(0))
        self.validation = _spread(validation, VALIDATION_IMAGES)
        self.training = _spread(dataset.splits.get("train") or validation, TRAINING_IMAGES)

    def canvases(self, count: int) -> Iterator[Canvas]:
        """One view of each training image, as prediction would make it: a tile, if the model takes tiles."""
        plan, random = Plan.choose(self.spec, None, None, tta=False), np.random.default_rng(0)
        for path in _spread(self.training, count).paths:
            image = to_rgb(path)
            views = plan.views(*image.shape[:2])
            (view,) = views[random.integers(len(views))]
            yield view.render(image, self.spec.preprocessing)[None], np.array([view.size])

    def scores(self, model: Model) -> Iterator[Metrics]:
        """On the validation images, and then the training ones: a small split alone can be passed by luck."""
        for split in [self.validation] if self.training.truth.crowd.all() else [self.validation, self.training]:
            yield score_model(model, self.dataset, split, progress=self.progress).metrics

    def seconds(self, models: Sequence[Model]) -> list[float]:
        (canvas,) = self.canvases(1)
        times = np.zeros((PLAIN_RUNS + 6, len(models)))
        for turn, place in np.ndindex(times.shape):
            start = time.perf_counter()
            models[place].backend.run(*canvas, self.spec.threshold)
            times[turn, place] = time.perf_counter() - start
        return np.median(times[PLAIN_RUNS + 1 :], axis=0).tolist()


def choose_int8(
    graph: onnx.ModelProto, judge: Judge, try_out: Callable[[onnx.ModelProto], Model], for_openvino: bool
) -> Int8Outcome:
    """Try ever fewer layers. The last graph given to `try_out` is the chosen one."""
    exact = try_out(graph)
    before = list(judge.scores(exact))
    if all(metrics["AP"] <= LARGEST_LOSSES["AP"] for metrics in before):
        logger.warning(
            "Even in float32 this model finds next to nothing in %s, so no loss from int8 can show there. "
            "Give the dataset that it was trained on.",
            judge.dataset.root,
        )
    layers, ends = trunk_layers(graph)
    seen = observe(graph, layers, judge.canvases(TRAINING_IMAGES))
    # On a single position, as in squeeze-and-excite, there is nothing to gain.
    layers = [layer for layer in layers if seen[layer.result].positions > 1]

    def work(some: Sequence[Layer]) -> float:
        return sum(layer.weight.size * seen[layer.result].positions for layer in some)

    def quantized(some: Sequence[Layer]) -> onnx.ModelProto:
        return Quantizer(graph, seen, for_openvino).quantize(some)

    def attempts() -> Iterator[list[Layer]]:
        yield layers
        logger.info("Measuring how much each layer suffers from rounding.")
        error = _error_measure(graph, ends, judge)
        yield from _ever_fewer(layers, lambda some: error(quantized(some)), work)

    for chosen in attempts():
        share, model, after = work(chosen) / work(layers), try_out(quantized(chosen)), []
        for old, new in zip(before, judge.scores(model), strict=True):
            if lost := [f"{old[k] - new[k]:.1f} {k}" for k, most in LARGEST_LOSSES.items() if old[k] - new[k] > most]:
                logger.info("Quantizing %.0f%% of the trunk's work loses %s.", 100 * share, " and ".join(lost))
                break
            after.append(new)
        else:
            return Int8Outcome(before[0], after[0], share, *judge.seconds([exact, model]))
    raise TightboxError("No layers of this model keep its accuracy in int8. Export it without --int8.")


def _error_measure(graph: onnx.ModelProto, ends: list[str], judge: Judge) -> Callable[[onnx.ModelProto], float]:
    """How far a graph's predictions lie from this one's, as shares of their variance."""
    canvases = [
        (np.ascontiguousarray(canvas[:, :PROBING_SIDE, :PROBING_SIDE]), size.clip(max=PROBING_SIDE))
        for canvas, size in judge.canvases(PROBING_IMAGES)
    ]

    def predictions(model: onnx.ModelProto) -> list[np.ndarray]:
        return [np.concatenate(end, axis=None) for end in zip(*run_trunk(model, ends, canvases), strict=True)]

    exact = predictions(graph)
    return lambda model: sum(
        float(np.square(new - old).mean() / (old.var() + 1e-12))
        for old, new in zip(exact, predictions(model), strict=True)
    )


def _ever_fewer(
    layers: list[Layer], error: Callable[[list[Layer]], float], work: Callable[[list[Layer]], float]
) -> Iterator[list[Layer]]:
    """Leave out first the layers that add the most error for their work. Those that share a weight go together."""
    by_weight = defaultdict(list)
    for layer in layers:
        by_weight[layer.node.input[1]].append(layer)
    measured = sorted(((error(group), group) for group in by_weight.values()), key=lambda one: one[0] / work(one[1]))
    totals = np.cumsum([added for added, _ in measured])
    count = len(measured)
    while count := min(count - 1, int(np.searchsorted(totals, totals[count - 1] / ERROR_STEP, side="right"))):
        yield [layer for _, group in measured[:count] for layer in group]


def _spread(split: Split, most: int) -> Split:
    return split.subset(np.linspace(0, len(split) - 1, min(most, len(split))).round().astype(int))
