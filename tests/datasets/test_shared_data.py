"""The real datasets and exports in ../shared."""

import json

import numpy as np
import pytest

from tightbox.datasets import evaluation_split, read_dataset, training_splits


@pytest.mark.parametrize(
    ("name", "format", "splits"),
    [
        ("aquarium", "yolo", {"train": 448, "val": 127, "test": 63}),
        ("bccd", "voc", {"train": 205, "val": 87, "test": 72}),
        ("cards", "voc", {"train": 296, "test": 67}),
        ("raccoon", "csv", {"train": 160, "test": 40}),
        ("voc", "coco", {"train": 2501, "val": 600}),
    ],
)
def test_datasets_read_as_they_lie(shared, name, format, splits):
    data = read_dataset(shared / "data" / name)
    assert data.format == format
    assert {name: len(split) for name, split in data.splits.items()} == splits
    assert not [problem for problem in data.problems if problem.severity == "error"]
    for part, split in zip(("train", "val"), training_splits(data), strict=True):
        truth = json.loads((shared / "data/truth" / f"{name}.{part}.json").read_text())
        assert data.names == [category["name"] for category in truth["categories"]]
        found = [(s.path.relative_to(data.root).as_posix(), s.width, s.height) for s in split]
        assert found == [(image["file_name"], image["width"], image["height"]) for image in truth["images"]]
        expected = sorted(truth["annotations"], key=lambda annotation: annotation["image_id"])
        boxes = np.array([annotation["bbox"] for annotation in expected])
        boxes[:, 2:] += boxes[:, :2]
        np.testing.assert_allclose(split.boxes, boxes, atol=0.002)
        assert (split.labels + 1).tolist() == [annotation["category_id"] for annotation in expected]
        assert split.crowd.tolist() == [bool(annotation["iscrowd"]) for annotation in expected]


def test_coco_truth_is_exactly_the_files(shared):
    path = shared / "data/coco_known_answer/instances_val2014_100.json"
    name, split = evaluation_split(read_dataset(path))
    written = {annotation["id"]: annotation for annotation in json.loads(path.read_text())["annotations"]}
    objects = split.truth.objects
    assert (name, len(split), len(objects), objects.crowd.sum()) == ("val", 100, 839, 9)
    for id, box, area in zip(objects.ids, objects.exact_boxes.tolist(), objects.areas, strict=True):
        x, y, width, height = written[id]["bbox"]
        assert (box, area) == ([x, y, x + width, y + height], written[id]["area"])
