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


@pytest.mark.parametrize(
    ("path", "format", "images", "boxes"),
    [
        ("darknet_yolo_mark", "yolo", 11, 8),
        ("darknet_yolo_mark/data/obj.data", "yolo", 11, 8),
        ("darknet_yolo_mark/data/train.txt", "yolo", 11, 8),
        ("label_studio/data.json", "label-studio", 2, 4),  # one task was labelled by two people
        ("label_studio/data_obb.json", "label-studio", 3, 25),
        ("label_studio/data_polygons.json", "label-studio", 1, 1),
        ("roboflow_coco", "coco", 503, 1421),
        ("roboflow_voc", "voc", 20, 20),
        ("roboflow_yolo", "yolo", 4, 66),
        ("roboflow_yolo/data.yaml", "yolo", 4, 66),
        ("voc100_multi", "coco", 100, 273),
    ],
)
def test_exports_read(shared, path, format, images, boxes):
    data = read_dataset(shared / "data/formats" / path)
    splits = data.splits.values()
    assert (data.format, sum(map(len, splits)), sum(len(s.objects) for s in splits)) == (format, images, boxes)


@pytest.mark.parametrize(
    ("folder", "tolerance"),
    [
        ("coco_format_v1", 0),
        ("coco_format_v2", 0),
        ("cvat_format", 0),
        ("imagenet_format", 0),
        ("labelme_format", 0),
        ("openimages_format", 1e-6),
        ("yolo_format", 1e-3),
    ],
)
def test_the_same_labels_agree_in_every_format(shared, folder, tolerance):
    root = shared / "data/formats/voc100_multi"
    reference, data = read_dataset(root / "pascalvoc_format"), read_dataset(root / folder)
    expected = {sample.path.name: sample for sample in reference.splits["train"]}
    assert len(data.splits["train"]) == (5 if folder == "labelme_format" else 100)

    def rows(sample, names, scale=1):
        boxes = sample.objects.exact_boxes * scale
        pairs = zip((names[label] for label in sample.objects.labels), boxes.tolist(), strict=True)
        return sorted(pairs, key=lambda pair: (pair[0], np.round(pair[1]).tolist()))

    for sample in data.splits["train"]:
        truth = expected[sample.path.name]
        scale = np.tile([truth.width / sample.width, truth.height / sample.height], 2)  # fractions, without an image
        for (name, box), (true_name, true_box) in zip(
            rows(sample, data.names, scale), rows(truth, reference.names), strict=True
        ):
            assert name == true_name
            assert box == pytest.approx(true_box, abs=tolerance)
