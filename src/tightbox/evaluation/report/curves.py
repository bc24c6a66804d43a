"""The report's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightbox.evaluation.bucket_study import BucketStudy
from tightbox.evaluation.outcome import Outcome
from tightbox.evaluation.report.charts import Chart, Line, make_chart, round_ticks
from tightbox.evaluation.scoring import Scored

COCO_IOUS = [level / 100 for level in range(50, 100, 5)]
_PERCENT = (0, 100)
_CURVE_POINTS = 101
_BINS = [level / 10 for level in range(3, 10)]
_MEAN_CAPTION = (
    "How far off the true side still is, in % of the box: from the given side, from the middle of the chosen bucket, "
    "and from the final side. Positive is outward."
)
_SPREAD_CAPTION = (
    "The standard deviation of the same. The flatter the line with buckets, the less the offset has to depend on "
    "how good the given box was."
)


def accuracy_charts(outcome: Outcome) -> list[Chart]:
    return [_ap_by_iou(outcome.scored), _by_threshold(outcome), _found_by_iou(outcome.scored)]


def _ap_by_iou(scored: Scored) -> Chart:
    average = 100 * scored.curves.average_precision[:, scored.object_counts > 0, 0].mean(1)
    caption = "The left end says whether objects are found, the right end whether their boxes fit. The mean is AP."
    series = [("AP, %", average, "first")]
    return make_chart("AP against IoU threshold", caption, "IoU threshold", COCO_IOUS, series, limits=_PERCENT)


def _by_threshold(outcome: Outcome) -> Chart:
    sweep, chosen = outcome.scored.sweep(), outcome.thresholds
    ticks = round_ticks(sweep.scores.min(initial=0), sweep.scores.max(initial=1))  # others' scores may be in percent
    thresholds = np.linspace(ticks[0], ticks[-1], _CURVE_POINTS).round(12)
    passing = np.searchsorted(-sweep.scores, -thresholds, "right")
    series = [
        ("Precision, %", 100 * np.append(np.nan, sweep.precision)[passing], "first"),
        ("Recall, %", 100 * np.append(0, sweep.recall)[passing], "second"),
        ("F1, %", 100 * np.append(0, sweep.f1)[passing], "third"),
    ]
    caption = "At IoU 0.5, with one threshold for all classes."
    return make_chart(
        "Precision and recall by threshold",
        caption if chosen.by_class else f"{caption} The dashed line is the one used below.",
        "Score threshold",
        thresholds.tolist(),
        series,
        limits=_PERCENT,
        marker=None if chosen.by_class else chosen.threshold,
    )


def _found_by_iou(scored: Scored) -> Chart:
    counts, images = scored.object_counts, len(scored.split)
    found = np.nansum(scored.curves.recall[:, :, 0, -1] * counts, 1) / images
    series = [("Objects", [counts.sum() / images] * len(found), "muted"), ("With a box", found, "first")]
    caption = "Objects in an image that have a box of their class with at least this IoU, at any score."
    return make_chart("Boxes above each IoU", caption, "IoU", COCO_IOUS, series, style=".2f")


def bucket_charts(study: BucketStudy) -> list[Chart]:
    before, after = (study.by_iou(ious, _BINS) for ious in (study.before, study.after))
    fewer, more = study.boxes_above(COCO_IOUS)
    positive = _BINS[2:]
    origins = ("Without buckets", "muted"), ("With buckets", "second"), ("With offset", "first")
    means, spreads = (
        [(name, values, color) for (name, color), values in zip(origins, figures, strict=True)]
        for figures in zip(*study.displacements(positive), strict=True)
    )
    return [
        _binned(
            "IoU before and after",
            "The mean IoU with the nearest object. Where the blue line lies higher, localization tightens the boxes.",
            _BINS,
            [("Before", before, "muted"), ("After", after, "first")],
            limits=(0.3, 1),
            style=".3f",
        ),
        _binned(
            "Boxes in each bin",
            "A bin with few boxes says little in the other charts.",
            _BINS,
            [("Boxes", study.counts(_BINS), "third")],
            style=",.0f",
        ),
        make_chart(
            "Boxes above each IoU",
            "Boxes in an image with at least this IoU, of any class and score, before the last suppression.",
            "IoU",
            COCO_IOUS,
            [("Before", fewer, "muted"), ("After", more, "first")],
            style=".2f",
        ),
        _binned("Displacement: mean", _MEAN_CAPTION, positive, means),
        _binned("Displacement: spread", _SPREAD_CAPTION, positive, spreads),
    ]


def _binned(title: str, caption: str, starts: list[float], series: Sequence[Line], **options: Any) -> Chart:
    labels = [f"{start}+" for start in starts]
    return make_chart(title, caption, "IoU before, in bins of 0.1", starts, series, labels=labels, **options)
