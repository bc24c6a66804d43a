"""Choosing thresholds: for the best F1, or for a required recall or precision."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tightbox.errors import TightboxError
from tightbox.evaluation.operating_point import ClassThreshold, Thresholds
from tightbox.evaluation.scoring import Scored
from tightbox.evaluation.sweep import Floats, Sweep, rates
from tightbox.inference.coco_results import match_classes
from tightbox.spec import DEFAULT_THRESHOLD, ModelSpec

FEWEST_FOR_OWN_THRESHOLD = 10  # objects; a threshold fitted to fewer is mostly chance
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Goal:
    """At most one of the first three, each from 0 to 1. With none, the goal is the best F1."""

    recall: float | None = None
    precision: float | None = None
    threshold: float | Literal["model"] | None = None
    by_class: bool = False

    def __post_init__(self) -> None:
        options = {"recall": self.recall, "precision": self.precision, "threshold": self.threshold}
        asked = {name: value for name, value in options.items() if value is not None}
        if len(asked) > 1:
            raise TightboxError(f"Give only one of {' and '.join(asked)}: each of them decides the threshold.")
        if self.by_class and self.threshold is not None:
            raise TightboxError("Thresholds by class are chosen, not given. Leave out one of the two options.")
        for name, value in asked.items():
            if self.threshold != "model" and (isinstance(value, str) or not 0 <= value <= 1):
                other = " or `model`" if name == "threshold" else ""
                raise TightboxError(f"The {name} is {value}. Give a number from 0 to 1{other}; for 95%, give 0.95.")

    @property
    def required(self) -> float | None:
        return self.precision if self.recall is None else self.recall

    @property
    def name(self) -> str:
        if self.required is None:
            return "f1" if self.threshold is None else "given"
        return "precision" if self.recall is None else "recall"

    def is_met(self, precision: Floats, recall: Floats) -> NDArray[np.bool_]:
        """Where there are no objects, there is nothing to fall short of."""
        if self.required is None:
            return np.ones(recall.shape, bool)
        return np.isnan(recall) | ((precision if self.recall is None else recall) >= self.required - _ROUNDING)

    def best(self, sweep: Sweep) -> float:
        """Of the thresholds that meet the goal, or else come closest, the one that is best by the other measure."""
        if self.required is None:
            return float(sweep.thresholds[sweep.f1.argmax()])
        needed, other = (sweep.precision, sweep.recall) if self.recall is None else (sweep.recall, sweep.precision)
        order = np.lexsort([needed, other, np.minimum(needed, self.required - _ROUNDING)])
        return float(sweep.thresholds[order[-1]])


def choose_thresholds(scored: Scored, goal: Goal, spec: ModelSpec | None = None) -> Thresholds:
    """`spec` is needed only to measure a model's own thresholds."""
    by_class = goal.by_class
    if goal.threshold == "model":
        assert spec is not None
        common, values, by_class = spec.threshold, _saved(spec, scored.dataset.names), bool(spec.class_thresholds)
    else:
        common = _common(scored, goal) if goal.threshold is None else float(goal.threshold)
        values = _own(scored, goal, common) if by_class else [common] * len(scored.dataset.names)
    counts = _counts(scored, values)
    each, overall = rates(*counts), rates(*counts.sum(1, keepdims=True))
    met = goal.is_met(*each[:2])
    classes = tuple(
        map(ClassThreshold, scored.dataset.names, values, *((100 * rate).tolist() for rate in each), met.tolist())
    )
    required = None if goal.required is None else round(100 * goal.required, 9)
    precision, recall, f1 = (100 * rate.item() for rate in overall)
    reached = bool((met if by_class else goal.is_met(*overall[:2])).all())
    return Thresholds(goal.name, required, by_class, common, precision, recall, f1, reached, classes)


def _counts(scored: Scored, values: list[float]) -> NDArray[np.int64]:
    """[3, K] each class's hits, hits and false alarms together, and objects."""
    shown, labels, curves = scored.shown_at(values), scored.results.labels, scored.curves
    hits, alarms = (
        np.bincount(labels[shown & kind], minlength=len(values)) for kind in (curves.hits, curves.false_alarms)
    )
    return np.stack([hits, hits + alarms, scored.object_counts])


def _common(scored: Scored, goal: Goal) -> float:
    if goal.required is None:
        return scored.metrics.best_threshold
    return goal.best(scored.sweep()) if scored.curves.hits.any() else DEFAULT_THRESHOLD


def _own(scored: Scored, goal: Goal, common: float) -> list[float]:
    """A class keeps the common threshold if none of it is found, or if it is rare and meets the goal there."""
    objects = scored.object_counts
    values = [common] * len(objects)
    is_content = (objects < FEWEST_FOR_OWN_THRESHOLD) & goal.is_met(*rates(*_counts(scored, values))[:2])
    for label in np.unique(scored.results.labels[scored.curves.hits]).tolist():
        if not is_content[label]:
            values[label] = goal.best(scored.sweep(label))
    return values


def _saved(spec: ModelSpec, names: list[str]) -> list[float]:
    own = dict(zip(match_classes(spec.names, names), spec.class_thresholds or (), strict=False))
    return [own.get(label, spec.threshold) for label in range(len(names))]
