import json

import numpy as np
import pytest
from evaluation.cases import random_case, write_case
from inference.rectangles import RectangleFinder, make_model, make_spec, picture, save_coco
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tightbox
from tightbox import Model, TightboxError
from tightbox.model_file import encode_spec, read_spec

BOX, FAR = [100, 100, 200, 150], [0, 300, 50, 350]
THREE = [(8, 16, 40, 48, 0), (64, 8, 120, 32, 1), (72, 56, 96, 88, 2)]  # scored 0.9, 0.6 and 0.2


@pytest.fixture
def ladder(tmp_path):
    """Five objects. From 0.9 down in steps of 0.1: hit, hit, false alarm, hit, hit, false alarm."""
    detections = [(n, 0, BOX if n not in (2, 5) else FAR, (9 - n) / 10) for n in range(6)]
    return write_case(tmp_path, [(n, 0, BOX) for n in range(5)], detections)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({"recall": 0.4}, (0.75, 100, 40, True)),
        ({"recall": 0.6}, (0.45, 80, 80, True)),  # better in both ways than 0.55, the first to reach it
        ({"recall": 0.9}, (0.45, 80, 80, False)),
        ({"precision": 0.8}, (0.45, 80, 80, True)),
        ({"precision": 1}, (0.75, 100, 40, True)),
        ({"threshold": 0.7}, (0.7, 200 / 3, 40, True)),
    ],
)
def test_thresholds_by_hand(ladder, goal, expected):
    metrics = tightbox.evaluate(*ladder, **goal)
    chosen = metrics.thresholds
    assert (chosen.threshold, chosen.precision, chosen.recall, chosen.reached) == pytest.approx(expected)
    assert ("No threshold gives 90% recall. The most is 80%." in str(metrics)) == (not chosen.reached)
    assert metrics.best_threshold == pytest.approx(0.45)


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_serves_a_goal_better_than_the_chosen_one(tmp_path, seed):
    random = np.random.default_rng(seed)
    results, truth = write_case(tmp_path, *random_case(random))
    data = tightbox.read_dataset(truth)
    tried = [tightbox.evaluate(results, data, threshold=(step + 0.5) / 20).thresholds for step in range(20)]
    tried = [[point, *point.classes] for point in tried]
    for needed, other in (("recall", "precision"), ("precision", "recall"), (None, "f1")):
        level = random.uniform(0.3, 0.9)
        goal = {needed: level} if needed else {}
        common, own = (tightbox.evaluate(results, data, by_class=by, **goal).thresholds for by in (False, True))
        for chosen, rivals in zip([common, *own.classes], zip(*tried, strict=True), strict=True):
            enough = [rival for rival in rivals if not needed or getattr(rival, needed) >= 100 * level]
            assert chosen.reached == bool(enough)
            measure = other if enough else needed
            assert getattr(chosen, measure) == pytest.approx(np.nanmax([getattr(r, measure) for r in enough or rivals]))


def test_a_rare_class_keeps_the_common_threshold_unless_it_falls_short_there(tmp_path):
    objects = [(n, 0, BOX) for n in range(12)] + [(0, 1, FAR)]
    detections = [(n, 0, BOX, 0.8) for n in range(12)] + [(n, 0, FAR, 0.4) for n in range(12)] + [(0, 1, FAR, 0.1)]
    paths = write_case(tmp_path, objects, detections)
    assert tightbox.evaluate(*paths, by_class=True).thresholds.values == pytest.approx([0.6, 0.6, 0.6])
    assert tightbox.evaluate(*paths, by_class=True, recall=0.9).thresholds.values == pytest.approx([0.6, 0.05, 0.6])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recall": 95}, "for 95%, give 0.95"),
        ({"precision": float("nan")}, "from 0 to 1"),
        ({"recall": 0.9, "precision": 0.9}, "only one of recall and precision"),
        ({"threshold": 0.5, "by_class": True}, "chosen, not given"),
        ({"threshold": "model"}, "need a model"),
        ({"save_thresholds": True}, "Save them in the trained model"),
        ({"report": "val.json"}, r"ends in \.html"),
    ],
)
def test_slips_in_the_options(ladder, options, cause):
    with pytest.raises(TightboxError, match=cause):
        tightbox.evaluate(*ladder, **options)


@pytest.fixture
def model_file(tmp_path):
    """As written before there were thresholds by class."""
    spec = json.loads(encode_spec(make_spec())["tightbox"])
    del spec["class_thresholds"]
    path = tmp_path / "model.safetensors"
    save_file({"weight": np.arange(7.0)}, path, {"tightbox": json.dumps(spec), "note": "kept"})
    path.chmod(0o640)
    return path


def test_saved_thresholds_are_the_models_own_and_all_else_stays(tmp_path, model_file):
    data = save_coco(tmp_path, {1: THREE})
    chosen = tightbox.evaluate(make_model(), data, by_class=True, precision=1).thresholds
    (link := tmp_path / "link.safetensors").symlink_to(model_file)
    chosen.save(link)
    spec = read_spec(model_file)
    assert spec.class_thresholds == pytest.approx((0.1, 0.1, 0.1)) and link.is_symlink()
    assert Model(RectangleFinder(), spec).predict(picture(96, 128, THREE)).class_names == ["red", "green", "blue"]
    assert load_file(model_file)["weight"].tolist() == list(range(7)) and model_file.stat().st_mode & 0o777 == 0o640
    assert safe_open(model_file, "numpy").metadata()["note"] == "kept"


def test_thresholds_go_to_the_models_classes_by_name(tmp_path, model_file):
    data = save_coco(tmp_path, {1: THREE}, category_ids=(3, 0, 11))
    measured = tightbox.evaluate(make_model(class_thresholds=(0.7, 0.5, 0.1)), data, threshold="model").thresholds
    assert [row.name for row in measured.classes] != list(read_spec(model_file).names) and measured.recall == 100
    measured.save(tmp_path)
    assert read_spec(model_file).class_thresholds == (0.7, 0.5, 0.1)
    tightbox.evaluate(make_model(), data, threshold=0.7).thresholds.save(model_file)
    assert (read_spec(model_file).threshold, read_spec(model_file).class_thresholds) == (0.7, None)
    assert b"class_thresholds" not in model_file.read_bytes()


@pytest.mark.parametrize("tile", [False, 64])
def test_predict_uses_each_classs_threshold_unless_one_is_given(tile):
    model, image = make_model(class_thresholds=(0.95, 0.6, 0.1)), picture(96, 128, THREE)
    assert model.predict(image, tile=tile).class_names == ["green", "blue"]
    assert model.predict(image, 0.5, tile=tile).class_names == ["red", "green"]


def test_a_goal_out_of_reach_or_a_model_that_is_not_the_users_is_not_saved(tmp_path, model_file):
    data, before = save_coco(tmp_path, {1: THREE}), model_file.read_bytes()
    chosen = tightbox.evaluate(make_model(smallest=30), data, recall=0.9).thresholds
    with pytest.raises(TightboxError, match=r"The most is 33.33%.*left as it is"):
        chosen.save(model_file)
    assert model_file.read_bytes() == before
    for model, cause in (("tight-s", "bundled"), ("model.onnx", "exports made from it"), (make_model(), "no file")):
        with pytest.raises(TightboxError, match=cause):
            tightbox.evaluate(model, data, save_thresholds=True)


def test_a_read_only_model_and_one_in_the_hubs_cache_stay_as_they_are(tmp_path, model_file):
    chosen = tightbox.evaluate(make_model(), save_coco(tmp_path, {1: THREE})).thresholds
    before = model_file.read_bytes()
    blob, snapshot = (tmp_path / "hub/models--me--cards" / part for part in ("blobs/9f86", "snapshots/1a2b"))
    blob.parent.mkdir(parents=True)
    blob.write_bytes(before)
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to(blob)
    model_file.chmod(0o444)
    for model, cause in ((snapshot, "Hugging Face cache"), (model_file, "read-only")):
        with pytest.raises(TightboxError, match=cause):
            chosen.save(model)
    assert blob.read_bytes() == model_file.read_bytes() == before
