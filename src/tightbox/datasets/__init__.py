"""Read, check, divide and convert detection datasets. Nothing here needs torch."""

from tightbox.datasets.checking import check_dataset, require_trainable
from tightbox.datasets.converting import convert_dataset
from tightbox.datasets.dataset import Dataset, Objects, Problem, Sample, Split
from tightbox.datasets.reading import read_dataset
from tightbox.datasets.report import Report
from tightbox.datasets.splitting import evaluation_split, hold_out, training_splits

__all__ = [
    "Dataset",
    "Objects",
    "Problem",
    "Report",
    "Sample",
    "Split",
    "check_dataset",
    "convert_dataset",
    "evaluation_split",
    "hold_out",
    "read_dataset",
    "require_trainable",
    "training_splits",
]
