import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import Picture, coco, contents, createml, images_of, jpeg, random_pictures, voc, write, yolo
from PIL import Image
from pycocotools.coco import COCO

from tightbox.cli import main
from tightbox.datasets import convert_dataset, read_dataset
from tightbox.errors import TightboxError

every_writer = pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
PICTURES = [*random_pictures(2), Picture("empty.jpg", [])]

NAME = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6) | st.sampled_from(
    ["no", "null", "007", "a b", "<&>", "=1+1"]
)
SIDES = st.tuples(st.floats(0, 0.49), st.floats(0, 0.49), st.floats(0.51, 1), st.floats(0.51, 1))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@every_writer
@settings(max_examples=30)
@given(
    size=st.sampled_from([(17, 33), (641, 479), (60_000, 20)]),
    objects=st.dictionaries(NAME, SIDES, min_size=1, max_size=4),
    origin=st.integers(0, 1),
)
def test_a_round_trip_moves_no_side(to, size, objects, origin):
    boxes = np.array(list(objects.values())) * np.tile(size, 2)
    shapes = [{"label": name, "points": box.reshape(2, 2).tolist()} for name, box in zip(objects, boxes, strict=True)]
    with tempfile.TemporaryDirectory() as name:
        source = write(Path(name, "in"), {"a.json": {"shapes": shapes, "imagePath": "a.png"}})
        Image.new("1", size).save(source / "a.png")
        before = read_dataset(source)
        after = read_dataset(convert_dataset(before, to, Path(name, "out"), voc_origin=origin), voc_origin=origin)
    assert (after.format, after.names, len(after.problems)) == (to, before.names, len(before.problems))
    assert after.splits["train"].labels.tolist() == before.splits["train"].labels.tolist()
    np.testing.assert_allclose(after.splits["train"].objects.exact_boxes, boxes, atol=0.001, rtol=0)


@every_writer
def test_splits_and_negatives_survive_and_the_input_is_untouched(tmp_path, to, capsys):
    for split in ("train", "valid"):
        write(tmp_path / "in" / split, voc(PICTURES) | images_of(PICTURES))
    before = snapshot(tmp_path / "in")
    with pytest.raises(SystemExit, match="0"):
        main(["convert", str(tmp_path / "in"), "--to", to, "--out", str(tmp_path / "out")])
    data = read_dataset(capsys.readouterr().out.strip())
    assert (list(data.splits), data.problems, snapshot(tmp_path / "in")) == (["train", "val"], [], before)
    for split in data.splits.values():
        assert [picture.objects for picture in contents(split, data.names)] == [p.objects for p in PICTURES]


def test_coco_keeps_the_users_ids(tmp_path):
    annotation = {"id": 41, "image_id": 2**40, "category_id": 90, "bbox": [1, 2, 3, 4], "area": 7, "iscrowd": 1}
    content = {
        "images": [{"id": 2**40, "file_name": "a.jpg", "width": 200, "height": 100}],
        "annotations": [annotation],
        "categories": [{"id": 0, "name": "b"}, {"id": 90, "name": "a"}],
    }
    out = convert_dataset(write(tmp_path / "in", {"x.json": content, "a.jpg": jpeg()}), "coco", tmp_path / "out")
    written = COCO(str(out / "annotations/instances_train.json")).dataset
    assert {key: written[key] for key in content} == content


@every_writer
def test_no_name_leads_outside_the_output(tmp_path, to):
    names = [
        "../../up.jpg",
        "..",
        str(tmp_path / "absolute.jpg"),
        "..\\..\\back.jpg",
        "a/x.jpg",
        "b/X.png",
        "../secret",
    ]
    pictures = [Picture(name, [("cat", 1, 2, 3, 4)]) for name in names]
    write(tmp_path, {"up.jpg": jpeg(), "deep/secret": "private"})
    source = write(tmp_path / "deep/in", coco(pictures) | {"a/x.jpg": jpeg(1), "b/X.png": jpeg(2)})
    before = snapshot(tmp_path)
    out = convert_dataset(source, to, tmp_path / "deep/out")
    assert snapshot(tmp_path) == before | snapshot(out)
    assert b"private" not in snapshot(out).values()
    assert len(read_dataset(out).splits["train"]) == len(names)


def test_an_output_in_use_or_inside_the_input_is_refused(tmp_path):
    source = write(tmp_path / "in", voc(PICTURES) | images_of(PICTURES))
    with pytest.raises(TightboxError, match="inside the dataset"):
        convert_dataset(source, "coco", source / "coco")
    with pytest.raises(TightboxError, match="not an empty folder"):
        convert_dataset(source, "coco", tmp_path)


@pytest.mark.parametrize(("export", "impossible", "possible"), [(yolo, "coco", "yolo"), (createml, "yolo", "voc")])
def test_labels_without_images_or_sizes_keep_their_units(tmp_path, export, impossible, possible):
    source = write(tmp_path / "in", export(PICTURES[:2]))
    with pytest.raises(TightboxError, match="do not give its size"):
        convert_dataset(source, impossible, tmp_path / "out")
    images = write(tmp_path / "photos", images_of(PICTURES[:2]))
    data = read_dataset(convert_dataset(source, possible, tmp_path / "out"), images=images)
    assert (contents(data.splits["train"], data.names), data.problems) == (PICTURES[:2], [])


def test_a_failure_leaves_nothing_behind(tmp_path):
    shapes = [{"label": "a\x01b", "points": [[1, 2], [3, 4]]}]
    source = write(tmp_path / "in", {"a.json": {"shapes": shapes, "imagePath": "a.jpg"}, "a.jpg": jpeg()})
    with pytest.raises(TightboxError, match="control character"):
        convert_dataset(source, "voc", tmp_path / "out")
    assert not (tmp_path / "out").exists()
