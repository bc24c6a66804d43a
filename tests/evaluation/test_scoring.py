import json
import math

import numpy as np
import pytest
from evaluation.cases import write_case
from inference.rectangles import make_model, save_coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tightbox
from tightbox import TightboxError

COCO_KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
SCENES = {50: [(8, 16, 40, 48, 0), (64, 8, 120, 32, 1)], 4: [(72, 56, 96, 88, 2)], 9: []}


def write(path, value):
    path.write_text(json.dumps(value))
    return path


def perfect_results(truth):
    rows = json.loads(truth.read_text())["annotations"]
    return [{key: row[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9} for row in rows]


def test_cocos_known_answer(shared):
    folder = shared / "data/coco_known_answer"
    results, truth = folder / "instances_val2014_fakebbox100_results.json", folder / "instances_val2014_100.json"
    metrics = tightbox.evaluate(results, truth)
    expected = json.loads((folder / "expected_bbox.json").read_text())["stats"]
    assert {key: metrics[key] for key in expected} == pytest.approx({k: 100 * v for k, v in expected.items()}, abs=1e-6)


def random_case(seed):
    """Crowds, areas unlike the boxes', tied scores, ids out of order and a class without objects."""
    random = np.random.default_rng(seed)
    image_ids, annotations, results = random.permutation(40)[:12].tolist(), [], []
    for number in range(1, 90):
        box = np.append(random.uniform(0, 200, 2), random.uniform(8, 180, 2)).round(2)
        about = {"image_id": int(random.choice(image_ids[1:])), "category_id": int(random.choice([0, 5, 6]))}
        area = box[2] * box[3] * random.uniform(0.5, 1)
        annotations.append(about | {"id": number, "bbox": box.tolist(), "area": area, "iscrowd": int(number % 9 == 0)})
        for _ in range(random.integers(3)):
            moved = (box * random.normal(1, 0.06, 4)).tolist()
            wrong = {"image_id": image_ids[0]} if random.random() < 0.1 else {}
            results.append(about | wrong | {"bbox": moved, "score": round(random.random(), 1)})
    images = [{"id": number, "file_name": f"{number}.jpg", "width": 400, "height": 400} for number in image_ids]
    categories = [{"id": number, "name": f"class {number}"} for number in (6, 0, 5, 8)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_pycocotools(tmp_path, seed):
    truth, results = random_case(seed)
    paths = write(tmp_path / "results.json", results), write(tmp_path / "val.json", truth)
    metrics = tightbox.evaluate(*paths)
    oracle = COCOeval(coco := COCO(paths[1]), coco.loadRes(results), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert [metrics[key] for key in COCO_KEYS] == pytest.approx(100 * oracle.stats, abs=1e-6)
    precision = 100 * oracle.eval["precision"][:, :, :3, 0, -1]
    assert metrics["AP90"] == pytest.approx(precision[8].mean())
    by_id = {row.category_id: row.summary["AP"] for row in metrics.classes}
    assert [by_id[number] for number in (0, 5, 6)] == pytest.approx(precision.mean(axis=(0, 1)))


def test_the_best_threshold_lies_between_the_scores_that_it_parts(tmp_path):
    truth = save_coco(tmp_path, SCENES)
    hits = [row | {"score": score} for row, score in zip(perfect_results(truth), (0.9, 0.6, 0.1), strict=True)]
    misses = [hits[0] | {"image_id": 9, "score": score} for score in (0.4, 0.3, 0.1)]
    metrics = tightbox.evaluate(write(tmp_path / "results.json", misses + hits), truth)
    assert (metrics.best_threshold, metrics.precision, metrics.recall, metrics.f1) == pytest.approx(
        (0.5, 100, 200 / 3, 80)
    )


def test_crowded_images_are_not_capped_at_100(tmp_path):
    truth = save_coco(tmp_path, {1: [(x, y, x + 4, y + 4, 0) for x in range(0, 120, 6) for y in range(0, 60, 6)]})
    results = write(tmp_path / "results.json", perfect_results(truth))
    metrics = tightbox.evaluate(results, truth)
    assert (metrics["AP"], metrics["AR100"], metrics["AR400"]) == pytest.approx((100, 50, 100))
    assert "Up to 400 detections" in str(metrics)
    standard = tightbox.evaluate(results, truth, max_detections=100)
    assert standard["AP"] == pytest.approx(100 * 51 / 101)
    assert "standard COCO scoring" in str(standard)


def test_no_results_score_zero_and_sizes_without_objects_are_blank(tmp_path):
    metrics = tightbox.evaluate(write(tmp_path / "results.json", []), save_coco(tmp_path, SCENES))
    assert metrics["AP"] == metrics.f1 == 0 and math.isnan(metrics["APl"])
    assert json.loads(json.dumps(metrics.as_dict(), allow_nan=False))["APl"] is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row: {"image_id": row["image_id"] + 1}, "image ids that are not in this split: 51, 5"),
        (lambda row: {"category_id": row["category_id"] + 1}, "category ids that the dataset lacks"),
        (lambda row: {"category_id": {0: 3, 3: 11, 11: 0}[row["category_id"]]}, "one class too"),
        (lambda row: {"bbox": [*row["bbox"][:2], *np.add(row["bbox"][:2], row["bbox"][2:]).tolist()]}, "two corners"),
        (lambda row: {"bbox": [1, 2, -3, 4]}, "image 50 has bbox"),
        (lambda row: {"bbox": [1, 2, 3]}, r"length 4.*\[0\].bbox"),
        (lambda row: {"score": None}, "score"),
    ],
)
def test_mismatched_results_are_an_error_not_a_zero(tmp_path, change, cause):
    truth = save_coco(tmp_path, {50: [(64, 40, 90, 60, 0), (94, 58, 120, 82, 1)], 4: [(72, 56, 96, 88, 2)]})
    results = write(tmp_path / "results.json", [row | change(row) for row in perfect_results(truth)])
    with pytest.raises(TightboxError, match=f"results.json.*{cause}"):
        tightbox.evaluate(results, truth)


@pytest.mark.parametrize(
    "change",
    [
        lambda row: {"image_id": str(row["image_id"]), "score": "0.9"},
        lambda row: {"image_id": float(row["image_id"]), "category_id": float(row["category_id"]), "extra": []},
        lambda row: {"image_id": {50: "scene0", 4: "scene1"}[row["image_id"]]},
        lambda row: {"image_id": 9, "file_name": {50: "scene0.png", 4: "scene1.png"}[row["image_id"]]},
        lambda row: {"category_id": {3: "red", 0: "green", 11: "blue"}[row["category_id"]]},
    ],
)
def test_results_as_other_tools_write_them(tmp_path, change):
    truth = save_coco(tmp_path, SCENES)
    results = tmp_path / "results.json"
    results.write_text(json.dumps([row | change(row) for row in perfect_results(truth)], indent=1), "utf-8-sig")
    assert tightbox.evaluate(results, truth)["AP"] == pytest.approx(100)


def test_a_model_is_matched_by_class_name_and_its_saved_results_score_the_same(tmp_path):
    truth = save_coco(tmp_path / "data", SCENES)
    metrics = tightbox.evaluate(make_model(100), truth, save_results=tmp_path / "results.json")
    assert metrics["AP50"] == pytest.approx(100)
    assert tightbox.evaluate(tmp_path / "results.json", truth).as_dict() == metrics.as_dict()
    assert {row["category_id"] for row in json.loads((tmp_path / "results.json").read_text())} == {0, 3, 11}


def test_classes_that_only_one_side_knows(tmp_path, caplog):
    truth = save_coco(tmp_path, SCENES)
    metrics = tightbox.evaluate(make_model(names=("RED", "green", "violet")), truth)
    assert {row.name: round(row.summary["AP"]) for row in metrics.classes} == {"red": 100, "green": 100, "blue": 0}
    assert "no class called blue" in caplog.text
    with pytest.raises(TightboxError, match="no name in common"):
        tightbox.evaluate(make_model(names=("a", "b", "c")), truth)


def test_a_missing_image_stops_an_evaluation_and_labels_are_not_overwritten(tmp_path):
    truth = save_coco(tmp_path, SCENES)
    with pytest.raises(TightboxError, match="exists"):
        tightbox.evaluate(make_model(), truth, save_results=truth)
    (tmp_path / "val/scene1.png").unlink()
    with pytest.raises(TightboxError, match=r"scene1\.png"):
        tightbox.evaluate(make_model(), truth)


def test_class_names_stay_text_in_the_table(tmp_path):
    names = ("[bold]a[/bold]", "猫", ":smile:")
    table = str(tightbox.evaluate(make_model(names=names), save_coco(tmp_path, SCENES, names=names)))
    assert all(name in table for name in names)


def test_results_for_a_placeholder_class_are_left_out_unless_ids_count_from_it(tmp_path):
    truth = save_coco(tmp_path, SCENES, category_ids=(1, 2, 3))
    rows = perfect_results(truth)
    with_placeholder = write(tmp_path / "a.json", [*rows, rows[0] | {"category_id": 0}])
    assert tightbox.evaluate(with_placeholder, truth)["AP"] == pytest.approx(100)
    from_zero = write(tmp_path / "b.json", [row | {"category_id": row["category_id"] - 1} for row in rows])
    with pytest.raises(TightboxError, match="lacks: 0"):
        tightbox.evaluate(from_zero, truth)


def test_a_hold_out_is_cut_as_it_was_for_the_models_training(tmp_path):
    truth = save_coco(tmp_path, {number: [(number, 8, 60, 40, 0)] for number in range(20)})
    (tmp_path / "val").rename(tmp_path / "images")
    (tmp_path / "train.json").write_text(truth.read_text().replace("val/", "images/"))
    truth.unlink()
    by_last_digit = r"(\d)\.png"
    tightbox.evaluate(make_model(hold_out_group=by_last_digit), tmp_path, save_results=tmp_path / "results.json")
    scored = {row["image_id"] for row in json.loads((tmp_path / "results.json").read_text())}
    assert len(scored) == 4 and len({image_id % 10 for image_id in scored}) == 2


def test_results_for_an_undivided_dataset_are_scored_on_all_of_it_or_on_its_hold_out(tmp_path):
    truth = save_coco(tmp_path, {number: [(number, 8, 60, 40, 0)] for number in range(10)})
    (tmp_path / "val").rename(tmp_path / "images")
    truth.write_text(truth.read_text().replace("val/", "images/"))
    truth = truth.rename(tmp_path / "truth.json")
    metrics = tightbox.evaluate(write(tmp_path / "all.json", perfect_results(truth)), truth)
    assert (metrics.images, metrics["AP"]) == (10, pytest.approx(100))
    held = tightbox.evaluate(make_model(), truth, save_results=tmp_path / "held.json")
    assert held.images == 2 and tightbox.evaluate(tmp_path / "held.json", truth).as_dict() == held.as_dict()


def test_results_written_without_a_dataset_are_matched_by_their_class_names(tmp_path):
    truth = save_coco(tmp_path / "data", SCENES)
    tightbox.predict(make_model(), tmp_path / "data/val", format="coco", out=tmp_path / "results.json")
    assert tightbox.evaluate(tmp_path / "results.json", truth)["AP"] == pytest.approx(100)


@pytest.mark.parametrize("written", [("e\u0301te\u0301", "cat", "cat"), ("été", " cat ", "cat"), ("ÉTÉ", "Cat", "Cat")])
def test_class_names_in_results_match_however_they_are_typed(tmp_path, written):
    objects = [(image, label, [10, 10, 50, 50]) for image, label in enumerate((0, 1, 1))]
    results, truth = write_case(tmp_path, objects, [(*row, 0.9) for row in objects], names=("été", "cat"))
    rows = zip(json.loads(results.read_text()), written, strict=True)
    results.write_text(json.dumps([row | {"category_id": 77, "category_name": name} for row, name in rows]))
    assert tightbox.evaluate(results, truth)["AP"] == pytest.approx(100)
