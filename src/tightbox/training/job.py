"""What goes into a run and what comes out."""

from dataclasses import dataclass
from pathlib import Path

from tightbox.datasets import Dataset, Split
from tightbox.evaluation import Metrics
from tightbox.training.folder import RunFolder
from tightbox.training.options import Options
from tightbox.training.record import RunRecord


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    train: Split
    val: Split | None
    folder: RunFolder
    options: Options
    earlier: RunRecord | None  # the run to resume
    began: float  # by time.monotonic


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` is None if this call validated nothing; `seconds` is up to the saved model."""

    model_path: Path
    metrics: Metrics | None
    seconds: float
    images_seen: int
    is_leader: bool = True  # False in all but the first of the processes that torchrun starts
