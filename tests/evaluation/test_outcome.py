import json
import math
from dataclasses import astuple

import numpy as np
import pytest
from evaluation.cases import random_case, write_case
from hypothesis import given
from hypothesis import strategies as st

import tightbox
from tightbox.evaluation import Goal, Outcome, choose_thresholds, score_file
from tightbox.evaluation.bucket_study import BucketStudy, Placements
from tightbox.evaluation.coco import error_costs
from tightbox.evaluation.report.confusion import confusion_of
from tightbox.evaluation.sides import side_errors

BOX, OTHER, FAR = [100, 100, 200, 150], [300, 100, 400, 150], [0, 300, 50, 350]


def outcome_of(paths, **goal):
    dataset = tightbox.read_dataset(paths[1])
    scored = score_file(paths[0], dataset, dataset.splits["val"])
    return Outcome.at(scored, choose_thresholds(scored, Goal(**goal)))


def test_side_errors_by_hand(tmp_path):
    objects = [(0, 0, BOX), (1, 0, BOX), (1, 1, OTHER), (2, 0, BOX), (2, 1, OTHER, True)]
    detections = [
        (1, 1, [294, 100, 400, 150], 0.7),  # 6 px too far left
        (0, 0, [98, 105, 200, 150], 0.9),  # 2 px too far left, and cuts 5 px off the top
        (1, 0, [101, 100, 200, 153], 0.8),  # cuts just one pixel off the left, and 3 px too low
        (0, 0, [90, 90, 210, 160], 0.6),  # a duplicate, one under the threshold, and one on a crowd
        (2, 0, [110, 100, 200, 150], 0.1),
        (2, 1, [310, 100, 400, 150], 0.9),
    ]
    metrics = tightbox.evaluate(*write_case(tmp_path, objects, detections), threshold=0.5)
    sides = metrics.sides
    assert sides.boxes == 3
    assert astuple(sides.left) == pytest.approx((2, 2, 7 / 3, 7 / 3, 0))
    assert astuple(sides.top) == pytest.approx((0, 0, -5 / 3, -10 / 3, 100 / 3))
    assert astuple(sides.right) == (0, 0, 0, 0, 0)
    assert astuple(sides.bottom) == pytest.approx((0, 0, 1, 2, 0))
    assert astuple(sides.all) == pytest.approx((0, 0, 5 / 12, 3 / 12, 100 / 3))
    assert sides.margin == pytest.approx(100 * 4 / 45)
    assert metrics.as_dict()["sides"]["top"]["clipped"] == pytest.approx(100 / 3)
    assert "top 0.00 0.00 -1.67 -3.33 33.3" in " ".join(str(metrics).split())


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_side_errors_mirror_with_the_image_and_the_margin_ends_clipping(seed, count):
    random = np.random.default_rng(seed)
    truth = np.tile(random.uniform(0, 300, (count, 2)), 2) + np.array([0, 0, 1, 1]) * random.uniform(40, 90, (count, 4))
    boxes = truth + random.normal(0, 3, (count, 4))
    sides = side_errors(boxes, truth)
    mirrored = side_errors(*(500 - each[:, [2, 3, 0, 1]] for each in (boxes, truth)))
    assert astuple(mirrored.left) + astuple(mirrored.top) == pytest.approx(astuple(sides.right) + astuple(sides.bottom))
    padded = boxes + (boxes - boxes[:, [2, 3, 0, 1]]) * sides.margin / 100
    assert side_errors(padded, truth).all.clipped <= 5 + 1e-9


def test_false_alarms_on_empty_images(tmp_path):
    objects = [(0, 0, BOX), (1, 0, BOX, True)]  # an image with a crowd is not empty
    alarms = [(2, 0, BOX, 0.9), (2, 1, FAR, 0.8), (2, 2, FAR, 0.7), (3, 0, BOX, 0.2), (1, 1, FAR, 0.9)]
    metrics = tightbox.evaluate(*write_case(tmp_path, objects, [(0, 0, BOX, 0.9), *alarms], images=6), threshold=0.5)
    assert astuple(metrics.empty_images) == (4, 0.75, 25)
    assert "per empty image: 0.75" in str(metrics)


def test_figures_without_boxes_or_empty_images_are_blank(tmp_path):
    metrics = tightbox.evaluate(*write_case(tmp_path, [(0, 0, BOX)], []), recall=0.5, by_class=True)
    plain = json.loads(json.dumps(metrics.as_dict(), allow_nan=False))
    assert plain["sides"]["left"]["pixels"] is plain["empty_images"]["false_alarms_per_image"] is None
    assert math.isnan(metrics.thresholds.precision) and "a (at most 0%)" in str(metrics)


def test_confusion_by_hand(tmp_path):
    objects = [(0, 0, BOX), (0, 1, OTHER), (1, 1, BOX), (1, 2, OTHER), (1, 2, FAR, True)]
    detections = [
        (0, 1, BOX, 0.95),  # the object also has a box of its own class, so this one is on the background
        (0, 0, BOX, 0.9),
        (0, 0, OTHER, 0.6),  # two wrong classes for one object: the surer one takes it
        (0, 2, OTHER, 0.8),
        (1, 1, BOX, 0.2),  # under the threshold
        (1, 0, [360, 100, 460, 150], 0.9),  # IoU 0.25
        (1, 2, FAR, 0.9),  # on a crowd
    ]
    confusion = confusion_of(outcome_of(write_case(tmp_path, objects, detections), threshold=0.5).confusions(), "abc")
    assert confusion.counts == [[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1], [2, 1, 0, 0]]
    assert confusion.pairs == [("b", "c", 1)]


@pytest.mark.parametrize("seed", range(5))
def test_the_confusion_matrix_agrees_with_precision_and_recall(tmp_path, seed):
    outcome = outcome_of(write_case(tmp_path, *random_case(np.random.default_rng(seed))), by_class=True)
    counts = np.array(confusion_of(outcome.confusions(), "abc").counts)
    right, points = 100 * counts.diagonal()[:3], outcome.thresholds.classes
    assert counts.sum(1)[:3].tolist() == outcome.scored.object_counts.tolist()
    assert right / counts.sum(1)[:3] == pytest.approx([point.recall for point in points])
    assert right / counts.sum(0)[:3] == pytest.approx([point.precision for point in points])


def test_of_many_classes_the_most_confused_are_shown():
    rows = np.array([[label, label] for label in range(100)] + [[70, 90]] * 3 + [[50, 100]])
    confusion = confusion_of(rows, [str(label) for label in range(100)])
    assert confusion.names[-3:] == ["50", "70", "90"] and confusion.others == 80
    assert np.sum(confusion.counts) == 20 + 4


@pytest.mark.parametrize(
    ("kind", "second"),
    [
        ("Wrong class", [(1, 1, BOX, 0.9)]),
        ("Badly placed", [(1, 0, [160, 100, 260, 150], 0.9)]),
        ("Duplicate", [(0, 0, BOX, 0.7), (1, 0, BOX, 0.6)]),
        ("Background", [(1, 0, FAR, 0.9), (1, 0, BOX, 0.6)]),
        ("Missed", []),
    ],
)
def test_each_error_type_is_told_apart(tmp_path, kind, second):
    scored = outcome_of(write_case(tmp_path, [(0, 0, BOX), (1, 0, BOX)], [(0, 0, BOX, 0.8), *second])).scored
    costs = error_costs(scored.results, scored.split, 3, 100)
    assert {name: cost for name, cost in costs.items() if cost} == {kind: pytest.approx(100 - scored.metrics["AP50"])}


def test_sabls_analyses_by_hand():
    truth = np.array([[0.0, 0, 100, 100]] * 2)
    priors = np.array([[0.0, 0, 100, 55], [0, 0, 100, 35]])
    lines = np.tile(truth[..., None], 3) + np.array([-1, -1, 1, 1])[:, None] * [12, 2, -8]
    chances = np.tile([0.2, 0.7, 0.1], (2, 4, 1))
    chances[0, 3] = 0.5, 0.1, 0.4  # the bottom's right bucket comes last
    study = BucketStudy(Placements(priors, lines, chances, truth - [0, 0, 0, 8], np.ones((2, 4))), truth, images=2)
    assert study.by_iou(study.after - study.before, [0.3, 0.4, 0.5]) == pytest.approx([0.57, np.nan, 0.37], nan_ok=True)
    assert np.array(study.boxes_above([0.5, 0.9, 0.95])).tolist() == [[0.5, 0, 0], [1, 1, 0]]
    assert study.top_k_accuracy().tolist() == [75, 75, 100]
    ways = [0, 0, 0, 45], [-2, -2, -2, -12], [0, 0, 0, 8]
    assert np.squeeze(study.displacements([0.5])) == pytest.approx(np.array([[np.mean(w), np.std(w)] for w in ways]))
