"""Gathering what the report shows."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tightbox.datasets import Dataset
from tightbox.evaluation.bucket_study import BucketStudy
from tightbox.evaluation.coco import error_costs
from tightbox.evaluation.outcome import Outcome
from tightbox.evaluation.report.confusion import confusion_of
from tightbox.evaluation.report.curves import accuracy_charts, bucket_charts
from tightbox.evaluation.report.gallery import loosest_boxes, worst_images
from tightbox.evaluation.sides import OUTWARD, SIDES, spans
from tightbox.inference import Model
from tightbox.model_file import RUN_MODEL
from tightbox.pages import write_page

logger = logging.getLogger(__name__)

MOST_CLASS_ROWS = 1000
HISTOGRAM_REACH = 20  # percent of the box, each way, in bins of one


@dataclass(frozen=True)
class Subject:
    """What was evaluated on what. Pages get passed around, so this holds names and no full paths."""

    name: str
    details: str
    data: str

    @classmethod
    def of(
        cls,
        source: Model | str | os.PathLike[str],
        model: Model | None,
        data: Dataset | str | os.PathLike[str],
        split: str,
        tile: bool | int | None,
        tta: bool,
    ) -> "Subject":
        details = ["A results file"]
        if model:
            details = [f"{model.spec.name} at {model.spec.preprocessing.long_side} px"]
            details += ["tiled"] * bool(model.spec.tile if tile is None else tile) + ["multi-scale"] * tta
        name = source.spec.name if isinstance(source, Model) else _short_name(Path(source))
        where = _short_name(data.root if isinstance(data, Dataset) else Path(data))
        return cls(name, ", ".join(details), f"{where} ({split})")


def _short_name(path: Path) -> str:
    path = path.resolve()
    return f"{path.parent.name}/{path.name}" if path.name in (RUN_MODEL, "results.json") else path.name


def write_report(path: Path, outcome: Outcome, subject: Subject, study: BucketStudy | None) -> None:
    scored, metrics = outcome.scored, outcome.metrics()
    names = scored.dataset.names
    classes = sorted(
        zip(metrics.classes, outcome.thresholds.classes, strict=True),
        key=lambda pair: np.nan_to_num(pair[0].summary["AP"], nan=np.inf),
    )
    worst, loosest = worst_images(outcome), loosest_boxes(outcome)
    if any(card.is_blank for card in worst + loosest):
        logger.warning(
            "Some images can't be read, so the report draws their boxes on grey. --images names their folder."
        )
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        subject=subject,
        metrics=metrics,
        outcome=outcome,
        accuracy=accuracy_charts(outcome),
        histograms=_histograms(outcome),
        reach=HISTOGRAM_REACH,
        costs=error_costs(scored.results, scored.split, len(names), metrics.max_detections),
        confusion=confusion_of(outcome.confusions(), names),
        classes=classes[:MOST_CLASS_ROWS],
        worst=worst,
        loosest=loosest,
        study=study,
        buckets=bucket_charts(study) if study else [],
    )
    logger.info("Saved the report as %s.", path)


def _histograms(outcome: Outcome) -> dict[str, list[int]]:
    """How many boxes have each whole percent of error on each side. The ends take in all that lie beyond."""
    boxes, truth = outcome.pairs()
    percent = (100 * (boxes - truth) * OUTWARD / spans(truth)).clip(-HISTOGRAM_REACH, HISTOGRAM_REACH)
    bins = percent.round().astype(int).T + HISTOGRAM_REACH
    return {
        side: np.bincount(row, minlength=2 * HISTOGRAM_REACH + 1).tolist()
        for side, row in zip(SIDES, bins, strict=True)
    }
