"""The report's charts."""

import numpy as np

from tightbox.evaluation.bucket_study import BucketStudy
from tightbox.evaluation.outcome import Outcome
from tightbox.evaluation.report.charts import Chart, make_chart, round_ticks
from tightbox.evaluation.scoring import Scored

COCO_IOUS = [level / 100 for level in range(50, 100, 5)]
_PERCENT = (0, 100)
_CURVE_POINTS = 101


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
    starts = [level / 10 for level in range(3, 10)]
    ious = [
        ("Before", study.by_iou(study.before, starts), "muted"),
        ("After", study.by_iou(study.after, starts), "first"),
    ]
    before, after = study.boxes_above(COCO_IOUS)
    return [
        make_chart(
            "IoU before and after localization",
            "The mean IoU with the nearest object. Where the blue line lies higher, SABL tightens the boxes.",
            "IoU before, in bins of 0.1",
            starts,
            ious,
            labels=[f"{start}+" for start in starts],
            limits=(0.3, 1),
            style=".3f",
        ),
        make_chart(
            "Boxes above each IoU, before and after",
            "Boxes in an image with at least this IoU, of any class and score, before the last suppression.",
            "IoU",
            COCO_IOUS,
            [("Before", before, "muted"), ("After", after, "first")],
            style=".2f",
        ),
        *_displacement_charts(study, starts[2:]),
    ]


def _displacement_charts(study: BucketStudy, starts: list[float]) -> list[Chart]:
    origins = ("Without buckets", "muted"), ("With buckets", "second"), ("After the offset", "first")
    texts = {
        "Displacement: mean": "The way left to the true side, in % of the box: from the given side, from the middle "
        "of the chosen bucket, and from the final side. Positive is outward.",
        "Displacement: spread": "The standard deviation of the same. The flatter the line with buckets, the less the "
        "fine step depends on how good the given box was.",
    }
    return [
        make_chart(
            title,
            caption,
            "IoU before, in bins of 0.1",
            starts,
            [(name, values, color) for (name, color), values in zip(origins, figures, strict=True)],
            labels=[f"{start}+" for start in starts],
        )
        for (title, caption), figures in zip(texts.items(), zip(*study.displacements(starts), strict=True), strict=True)
    ]
