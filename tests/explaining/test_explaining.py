import json

import numpy as np
import pytest
import torch
from inference.rectangles import make_model, picture, save_coco, save_picture
from narrow_models import narrow_network, narrow_spec
from PIL import Image

import tightbox
from tightbox import Model, TightboxError
from tightbox.cli import main
from tightbox.evaluation import score_model
from tightbox.explaining import BucketWatch, study
from tightbox.model_file import read_spec
from tightbox.models.backend import TorchBackend
from tightbox.models.saving import save_network

OBJECTS = [(20, 16, 70, 60, 0), (80, 40, 120, 88, 1)]
IMAGE = picture(96, 128, OBJECTS)


def narrow_parts(name):
    settings = {"score_floor": 0.0} | ({"bvr": True, "trim": 0} if name == "tight-s" else {})
    return narrow_network(name, settings), narrow_spec(name, settings)


def narrow_model(name):
    network, spec = narrow_parts(name)
    return Model(TorchBackend(network, torch.device("cpu")), spec)


def check_buckets(explanation, tolerance):
    """They must be the very ones that placed each box."""
    buckets, found = explanation.buckets, explanation.detections
    assert buckets.boxes.clip(0, [128, 96] * 2) == pytest.approx(found.boxes, abs=tolerance)
    assert buckets.chances.sum(-1) == pytest.approx(1)
    middles = np.tile(buckets.priors[:, :2] + buckets.priors[:, 2:], 2)[..., None] / 2
    assert buckets.lines + buckets.lines[:, [2, 3, 0, 1]] == pytest.approx(2 * middles + 0 * buckets.lines, abs=1e-3)


@pytest.mark.parametrize("name", ["tight-s", "retinanet-sabl-bvr", "cascade-rcnn-sabl", "faster-rcnn-bvr"])
def test_an_explanation_is_of_what_predict_finds(name):
    model = narrow_model(name)
    found, explanation = model.predict(IMAGE, 0), tightbox.explain(model, IMAGE, threshold=0)
    assert len(found) and explanation.detections.boxes == pytest.approx(found.boxes, abs=1e-3)
    if name == "faster-rcnn-bvr":
        assert explanation.buckets is None and explanation.draw([0]).ndim == 3
    else:
        check_buckets(explanation, 1e-3 if name == "tight-s" else 2.01)  # the papers' models clip a pixel early
    if name == "cascade-rcnn-sabl":
        assert explanation.keys is None
    else:
        scores = explanation.keys[..., 2]
        assert len(scores) == 3 and (np.diff(scores) <= 0).all() and 0 < scores.max() <= 1


def test_tiles_are_explained_in_the_whole_images_pixels():
    model = narrow_model("tight-s")
    explanation = tightbox.explain(model, IMAGE, threshold=0, tile=96)
    assert explanation.detections.boxes == pytest.approx(model.predict(IMAGE, 0, tile=96).boxes, abs=1e-2)
    gaps = np.abs(explanation.buckets.boxes.clip(0, [128, 96] * 2) - explanation.detections.boxes)
    assert np.median(gaps.max(1)) < 1e-3


def test_what_cannot_be_explained_is_refused(tmp_path):
    photo = save_picture(tmp_path / "photo.png", OBJECTS)
    for model, options, cause in [
        (narrow_model("fcos"), {}, "neither SABL's buckets"),
        (make_model(), {}, "An export gives only its boxes"),
        ("tight-s", {"out": photo}, "is not a picture by"),
        ("tight-s", {"out": tmp_path / "why.gif"}, r"ends in \.png"),
        (narrow_model("tight-s"), {"out": tmp_path / "why.png", "boxes": [0], "threshold": 1}, "no box 0"),
    ]:
        with pytest.raises(TightboxError, match=cause):
            tightbox.explain(model, photo, **options)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 0


def test_the_command_replaces_its_own_picture_and_draws_without_boxes_too(tmp_path):
    photo, out, sizes = save_picture(tmp_path / "photo.png", OBJECTS), tmp_path / "new/why.png", []
    save_network(tmp_path / "model.safetensors", *narrow_parts("tight-s"))
    for threshold in (1, 0):
        run("explain", tmp_path, photo, "--out", out, "--threshold", threshold)
        sizes.append(Image.open(out).size)
    assert sizes[0] != sizes[1]


def test_a_network_gets_sabls_analyses_and_keeps_its_thresholds(tmp_path, open_page, capsys):
    """The truth is the model's own boxes, so SABL's results must match it exactly."""
    save_network(path := tmp_path / "model.safetensors", *narrow_parts("tight-s"))
    found = tightbox.load(path).predict(IMAGE, 0)[:1]
    data = save_coco(tmp_path, {1: OBJECTS}, (1, 2), ("x", "y"))
    truth = json.loads(data.read_text())
    box = found.boxes[0].tolist()
    truth["categories"] = [{"id": 1, "name": found.class_names[0]}]
    truth["annotations"] = [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
    ]
    data.write_text(json.dumps(truth))
    run("evaluate", path, data, "--json", "--by-class", "--save-thresholds", "--report", tmp_path / "report.html")
    printed = json.loads(capsys.readouterr().out)
    assert printed["sides"]["all"]["pixels"] < 0.01
    assert read_spec(path).class_thresholds[found.labels[0]] == printed["thresholds"]["classes"][0]["threshold"]
    assert tightbox.load(path).predict(IMAGE)[:1].boxes == pytest.approx(found.boxes, abs=1e-3)
    page = open_page(tmp_path / "report.html", width=390)
    above = page.locator("#sabl figure:has-text('Boxes above each IoU') td").last
    assert float(above.text_content()) >= 1 and page.locator("#top-k .bar").count() == 3


@pytest.mark.parametrize("tta", [False, True])
def test_the_report_needs_no_pass_of_its_own(tmp_path, monkeypatch, tta):
    canvases, run = [], TorchBackend.run
    monkeypatch.setattr(TorchBackend, "run", lambda *given: canvases.append(len(given[1])) or run(*given))
    monkeypatch.setattr(study, "MOST_PASSES", 2)
    model = narrow_model("tight-s")
    scenes = {1: OBJECTS, 2: [], 3: OBJECTS, 4: OBJECTS}
    data = tightbox.read_dataset(save_coco(tmp_path, scenes, (1, 2), model.names[:2]))
    split = data.splits["val"]
    watch = BucketWatch(model, split, None)
    score_model(watch.model, data, split, tta=tta)
    assert sum(canvases) == len(scenes) * (6 if tta else 1)
    seen, explained = watch.study(), tightbox.explain(model, IMAGE, threshold=0).buckets
    first, second = np.split(seen.placements.priors, 2)  # the images with objects are all alike
    assert seen.images == 2 and first == pytest.approx(second)
    assert np.abs(explained.priors[:, None] - first).max(-1).min(1) == pytest.approx(0, abs=1e-3)
