"""From results and truth to metrics."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.evaluation.coco import Curves, coco_curves
from tightbox.evaluation.metrics import COCO_CAP, ClassMetrics, Metrics
from tightbox.evaluation.results import Results, collect_results, read_results, write_results
from tightbox.inference import Model
from tightbox.inference.files import Progress
from tightbox.inference.outputs import check_replaceable
from tightbox.spec import DEFAULT_THRESHOLD

logger = logging.getLogger(__name__)

_IOU_ROWS = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6), "AP90": slice(8, 9)}
_AREAS = {"s": 1, "m": 2, "l": 3}
_SUSPICIOUS_AP50 = 10.0
_DECISIVE_GAIN = 5.0


def evaluate_model(
    model: Model,
    dataset: Dataset,
    split: Split,
    *,
    tile: bool | int | None = None,
    tta: bool = False,
    max_detections: int | None = None,
    save_results: Path | None = None,
    progress: Progress | None = None,
) -> Metrics:
    """Predict on every image of the split and score it. Classes are matched by name."""
    _check(split, max_detections)
    if save_results:
        check_replaceable(save_results)
    results = collect_results(model, dataset, split, tile=tile, tta=tta, progress=progress)
    if save_results:
        write_results(save_results, results, dataset, split)
    return score_results(results, dataset, split, max_detections)


def evaluate_file(path: Path, dataset: Dataset, split: Split, max_detections: int | None = None) -> Metrics:
    """Score a COCO results file. One that plainly follows another convention is refused, not given a low score."""
    results = read_results(path, dataset, split)
    metrics = score_results(results, dataset, split, max_detections)
    if len(results.scores) and metrics["AP50"] < _SUSPICIOUS_AP50:
        for fault, mended in _other_readings(results, len(dataset.names), split):
            ap50 = score_results(mended, dataset, split, max_detections)["AP50"]
            if ap50 > max(2 * _SUSPICIOUS_AP50, _DECISIVE_GAIN * metrics["AP50"]):
                raise TightboxError(
                    f"{path}: {fault}. As it stands, AP50 is {metrics['AP50']:.1f}; with that mended, {ap50:.1f}."
                )
        logger.warning("Few boxes in %s match. Check that its image and category ids are this dataset's.", path)
    return metrics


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
    _check(split, max_detections)
    truth, class_count = split.truth, len(dataset.names)
    counts = np.bincount(truth.labels[~truth.crowd], minlength=class_count)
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
    return Metrics(summary, classes, *_best_f1(results.scores, curves, int(counts.sum())), len(split), cap)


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
    # Equal scores pass or fail together.
    negated, level = np.unique(-scores[counted], return_inverse=True)
    hits, shown = np.bincount(level, curves.hits[counted]).cumsum(), np.bincount(level).cumsum()
    f1 = 2 * hits / (shown + objects)
    best = int(f1.argmax())
    # Halfway to the next score leaves the most room on both sides.
    threshold = np.append(-negated, 0)[best : best + 2].mean()
    precision, recall = hits[best] / shown[best], hits[best] / objects
    return float(threshold), float(100 * precision), float(100 * recall), float(100 * f1[best])
