"""COCO's matching and averaging. This is the only module that knows hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Split
from tightbox.evaluation.results import Results

_EXACT_DECIMALS = 10  # undoes the rounding in (x + width) - x, which would move an IoU that is just on a threshold
_ERROR_KINDS = {
    "Cls": "Wrong class",
    "Loc": "Badly placed",
    "Both": "Wrong class and place",
    "Dupe": "Duplicate",
    "Bkg": "Background",
    "Miss": "Missed",
}


@dataclass(frozen=True)
class Curves:
    """Axes: T IoU thresholds 0.5 to 0.95, K classes, A areas (all, small, medium, large), M caps. NaN is no objects."""

    average_precision: NDArray[np.float64]  # [T, K, A], at the largest cap
    recall: NDArray[np.float64]  # [T, K, A, M]
    hits: NDArray[np.bool_]  # for each result at IoU 0.5; one on a crowd box or past the cap is neither of these
    false_alarms: NDArray[np.bool_]
    objects: NDArray[np.int64]  # for each hit, the row of its object in `split.truth`


def coco_curves(results: Results, split: Split, class_count: int, caps: Sequence[int]) -> Curves:
    run = _matched(results, split, class_count, caps)
    run.accumulate()
    arrays = run.eval
    assert arrays is not None
    precision, recall = (np.where(array < 0, np.nan, array) for array in (arrays["precision"], arrays["recall"]))
    diagnostics = run.image_diagnostics(0.5, np.inf)
    counted, found, owned = (
        np.fromiter(numbers, np.int64) - 1
        for numbers in (diagnostics["dt_status"], diagnostics["dt_match"], diagnostics["dt_match"].values())
    )
    objects, false_alarms = np.full(len(results.scores), -1), np.zeros(len(results.scores), bool)
    objects[found], false_alarms[counted] = owned, True
    hits = objects >= 0
    return Curves(precision[..., -1].mean(axis=1), recall, hits, false_alarms & ~hits, objects)


def error_costs(results: Results, split: Split, class_count: int, cap: int) -> dict[str, float]:
    """The AP50, in percent, that mending each kind of error alone would gain (TIDE, Bolya et al. 2020)."""
    gains = _matched(results, split, class_count, [cap]).tide_errors()["delta_ap"]
    return {kind: 100 * max(gains[key], 0.0) for key, kind in _ERROR_KINDS.items()}


def _matched(results: Results, split: Split, class_count: int, caps: Sequence[int]) -> hotcoco.COCOeval:
    image_numbers = _image_numbers(split)
    truth = _truth(split.truth, image_numbers, class_count)
    rows = np.column_stack([image_numbers[results.images], results.boxes, results.scores, results.labels + 1])
    run = hotcoco.COCOeval(truth, truth.load_res(rows), "bbox")
    run.params.max_dets = list(caps)
    run.evaluate()
    return run


def _image_numbers(split: Split) -> NDArray[np.int64]:
    """Numbers from 1 in the order of the user's ids, which is how COCO breaks ties between scores."""
    ids = [(isinstance(image_id, str), image_id) for image_id in split.ids.tolist()]
    return np.argsort(sorted(range(len(ids)), key=ids.__getitem__)) + 1


def _truth(split: Split, image_numbers: NDArray[np.int64], class_count: int) -> hotcoco.COCO:
    boxes = split.objects.exact_boxes.copy()
    boxes[:, 2:] -= boxes[:, :2]
    return hotcoco.COCO.from_arrays(
        [{"id": number, "width": 0, "height": 0} for number in sorted(image_numbers.tolist())],
        [{"id": label + 1, "name": str(label)} for label in range(class_count)],
        image_numbers[split.owners],
        split.labels + 1,
        boxes.round(_EXACT_DECIMALS),
        area=split.objects.areas,
        iscrowd=split.crowd,
    )
