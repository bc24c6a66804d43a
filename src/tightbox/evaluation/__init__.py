"""COCO metrics for a model or a results file, without torch."""

from tightbox.evaluation.metrics import ClassMetrics, Metrics
from tightbox.evaluation.results import Results, collect_results, read_results, write_results
from tightbox.evaluation.scoring import evaluate_file, evaluate_model, score_results

__all__ = [
    "ClassMetrics",
    "Metrics",
    "Results",
    "collect_results",
    "evaluate_file",
    "evaluate_model",
    "read_results",
    "score_results",
    "write_results",
]
