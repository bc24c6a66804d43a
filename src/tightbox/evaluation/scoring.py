"""From results and truth to metrics."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.evaluation.coco import Curves, coco_curves
from tightbox.evaluation.metrics import COCO_CAP, ClassMetrics, Metrics
from tightbox.evaluation.results import Results, collect_results, read_results, write_results
from tightbox.evaluation.sweep import Sweep
from tightbox.inference import Model
from tightbox.inference.files import Progress
from tightbox.inference.outputs import check_replaceable
from tightbox.spec import DEFAULT_THRESHOLD

logger = logging.getLogger(__name__)

_IOU_ROWS = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6), "AP90": slice(8, 9)}
_AREAS = {"s": 1, "m": 2, "l": 3}
_SUSPICIOUS_AP50 = 10.0
_DECISIVE_GAIN = 5.0


@dataclass(frozen=True)
class Scored:
    """Results matched to their truth, from which all further analysis starts."""

    results: Results
    dataset: Dataset
    split: Split
    curves: Curves
    metrics: Metrics

    @property
    def object_counts(self) -> NDArray[np.int64]:
        """[K] the objects of each class."""
        return np.array([row.objects for row in self.metrics.classes])

    def sweep(self, label: int | None = None) -> Sweep:
        """Of one class, or of all together."""
        rows, objects = self.curves.hits | self.curves.false_alarms, self.object_counts
        if label is not None:
            rows, objects = rows & (self.results.labels == label), objects[label]
        return Sweep.of(self.results.scores[rows], self.curves.hits[rows], int(objects.sum()))

    def shown_at(self, thresholds: Sequence[float]) -> NDArray[np.bool_]:
        """The results that reach their class's threshold."""
        return self.results.scores >= np.array(thresholds)[self.results.labels]


def evaluate_model(model: Model, dataset: Dataset, split: Split) -> Metrics:
    """COCO's metrics alone, for any part of a dataset."""
    return score_model(model, dataset, split).metrics


def score_model(
    model: Model,
    dataset: Dataset,
    split: Split,
    *,
    tile: bool | int | None = None,
    tta: bool = False,
    max_detections: int | None = None,
    save_results: Path | None = None,
    progress: Progress | None = None,
) -> Scored:
    """Predict on every image of the split and score it. Classes are matched by name."""
    _check(split, max_detections)
    if save_results:
        check_replaceable(save_results)
    results = collect_results(model, dataset, split, tile=tile, tta=tta, progress=progress)
    if save_results:
        write_results(save_results, results, dataset, split)
    return match_results(results, dataset, split, max_detections)


def score_file(path: Path, dataset: Dataset, split: Split, max_detections: int | None = None) -> Scored:
    """Score a COCO results file. One that plainly follows another convention is refused, not given a low score."""
    results = read_results(path, dataset, split)
    scored = match_results(results, dataset, split, max_detections)
    metrics = scored.metrics
    if len(results.scores) and metrics["AP50"] < _SUSPICIOUS_AP50:
        for fault, mended in _other_readings(results, len(dataset.names), split):
            ap50 = score_results(mended, dataset, split, max_detections)["AP50"]
            if ap50 > max(2 * _SUSPICIOUS_AP50, _DECISIVE_GAIN * metrics["AP50"]):
                raise TightboxError(
                    f"{path}: {fault}. As it stands, AP50 is {metrics['AP50']:.1f}; with that mended, {ap50:.1f}."
                )
        logger.warning("Few boxes in %s match. Check that its image and category ids are this dataset's.", path)
    return scored


def _other_readings(results: Results, class_count: int, split: Split) -> list[tuple[str, Results]]:
    """The usual slips that leave every id valid, each with the results as they were meant."""
    readings = []
    for shift, word in ((1, "low"), (-1, "high")):
        labels, images = (results.labels + shift) % class_count, (results.images + shift) % len(split)
        readings.append((f"its category ids are one class too {word}", replace(results, labels=labels)))
        readings.append((f"its image ids are one image too {word}", replace(results, images=images)))
    corners = results.boxes[:, :2]
    as_corners = np.hstack([corners, (results.boxes[:, 2:] - corners).clip(0)])
    readings.append(("its boxes are two corners, not left, top, width, height", replace(results, boxes=as_corners)))
    return readings


def score_results(results: Results, dataset: Dataset, split: Split, max_detections: int | None = None) -> Metrics:
    """COCO's metrics. Its cap of 100 detections of a class in an image is raised if an image has more objects."""
    return match_results(results, dataset, split, max_detections).metrics


def match_results(results: Results, dataset: Dataset, split: Split, max_detections: int | None = None) -> Scored:
    _check(split, max_detections)
    truth, class_count = split.truth, len(dataset.names)
    counts = truth.class_counts(class_count)
    crowded = np.unique_counts((truth.owners * class_count + truth.labels)[~truth.crowd]).counts.max()
    cap = max_detections or (COCO_CAP if crowded <= COCO_CAP else COCO_CAP * math.ceil(2 * crowded / COCO_CAP))
    caps = sorted({limit for limit in (1, 10, COCO_CAP) if limit < cap} | {cap})
    curves = coco_curves(results, split, class_count, caps)
    precision, recall = curves.average_precision, curves.recall
    summary = {key: _percent(precision[rows, :, 0]) for key, rows in _IOU_ROWS.items()}
    summary |= {f"AP{size}": _percent(precision[:, :, area]) for size, area in _AREAS.items()}
    summary |= {f"AR{limit}": _percent(recall[:, :, 0, place]) for place, limit in enumerate(caps)}
    summary |= {f"AR{size}": _percent(recall[:, :, area, -1]) for size, area in _AREAS.items()}
    classes = tuple(
        ClassMetrics(name, dataset.category_ids[label], int(counts[label]), _class_summary(curves, label))
        for label, name in enumerate(dataset.names)
    )
    metrics = Metrics(summary, classes, *_best_f1(results.scores, curves, int(counts.sum())), len(split), cap)
    return Scored(results, dataset, split, curves, metrics)


def _check(split: Split, max_detections: int | None) -> None:
    if max_detections is not None and max_detections < 1:
        raise TightboxError(f"The cap on detections is {max_detections}. Give 1 or more; COCO's standard is 100.")
    if split.truth.crowd.all():
        raise TightboxError(
            "This split has no labelled objects to score against. Choose another split; "
            "for an evaluation server, write results with `tightbox predict --ids`."
        )


def _percent(values: NDArray[np.float64]) -> float:
    known = values[~np.isnan(values)]
    return 100 * float(known.mean()) if known.size else math.nan


def _class_summary(curves: Curves, label: int) -> dict[str, float]:
    summary = {key: _percent(curves.average_precision[rows, label, 0]) for key, rows in _IOU_ROWS.items()}
    return summary | {"AR": _percent(curves.recall[:, label, 0, -1])}


def _best_f1(scores: NDArray[np.float64], curves: Curves, objects: int) -> tuple[float, float, float, float]:
    """The threshold with the best F1 over all classes together, and the precision, recall and F1 there."""
    if not curves.hits.any():
        return DEFAULT_THRESHOLD, 0.0, 0.0, 0.0
    counted = curves.hits | curves.false_alarms
    sweep = Sweep.of(scores[counted], curves.hits[counted], objects)
    best = sweep.f1.argmax()
    precision, recall, f1 = (100 * float(rate[best]) for rate in (sweep.precision, sweep.recall, sweep.f1))
    return float(sweep.thresholds[best]), precision, recall, f1
