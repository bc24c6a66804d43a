"""Metrics, thresholds and reports for a model or a results file, without torch."""

from tightbox.evaluation.goals import Goal, choose_thresholds
from tightbox.evaluation.metrics import ClassMetrics, Metrics
from tightbox.evaluation.operating_point import Thresholds
from tightbox.evaluation.outcome import Outcome
from tightbox.evaluation.results import Results, collect_results, read_results, write_results
from tightbox.evaluation.scoring import evaluate_model, score_file, score_model, score_results

__all__ = [
    "ClassMetrics",
    "Goal",
    "Metrics",
    "Outcome",
    "Results",
    "Thresholds",
    "choose_thresholds",
    "collect_results",
    "evaluate_model",
    "read_results",
    "score_file",
    "score_model",
    "score_results",
    "write_results",
]
