import csv
import json
import os
import sys

import numpy as np
import pytest
from inference.rectangles import make_model, save_coco, save_picture
from PIL import Image

import tightbox
from tightbox import TightboxError
from tightbox.inference.sources import find_sources

RED, BLUE = (8, 16, 40, 48, 0), (64, 24, 96, 72, 2)


@pytest.fixture
def photos(tmp_path):
    save_picture(tmp_path / "photos/a.png", [RED, BLUE])
    save_picture(tmp_path / "photos/empty.png")
    return tmp_path / "photos"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_folders_and_patterns_give_each_image_once(photos):
    deep = save_picture(photos / "sub [1]/b.JPG")
    for litter in ("notes.txt", "._a.png"):
        (photos / litter).write_text("litter")
    assert find_sources([f"{photos}/*"]) == [photos / "a.png", photos / "empty.png"]
    assert find_sources([deep, f"{photos}/**/*", photos]) == [deep, photos / "a.png", photos / "empty.png"]
    assert find_sources([deep.parent]) == [deep]
    for source, cause in [(photos / "nothing.jpg", "no file or folder"), (f"{photos}/*.tif", "no images")]:
        with pytest.raises(TightboxError, match=cause):
            find_sources([source])


def test_json_lists_every_image(photos, capsys):
    report = tightbox.predict(make_model(), photos)
    first, second = json.loads(capsys.readouterr().out)
    box = {"name": "red", "label": 0, "category_id": 7, "score": 0.9, "box": [8, 16, 40, 48]}
    assert first == {"image": (photos / "a.png").as_posix(), "width": 128, "height": 96, "detections": [box]}
    assert second["detections"] == []
    assert (report.images, report.boxes, report.failures) == (2, 1, {})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such a name")
@pytest.mark.parametrize("format", ["json", "csv", "coco"])
def test_a_name_in_an_old_encoding_does_not_stop_the_run(photos, capsys, format):
    save_picture(photos / os.fsdecode(b"caf\xe9.png"), [RED])
    assert tightbox.predict(make_model(), photos, format=format).images == 3
    assert "udce9.png" in capsys.readouterr().out


def test_csv_keeps_names_as_text(photos, tmp_path):
    tightbox.predict(make_model(names=("=1+1", "g", 'синий, "b"')), photos, out=tmp_path / "out.csv", threshold=0.1)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [row["class"] for row in rows] == ["'=1+1", 'синий, "b"']
    assert [float(rows[0][key]) for key in ("xmin", "ymin", "xmax", "ymax", "score")] == [8, 16, 40, 48, 0.9]


@pytest.mark.parametrize(("format", "tail"), [(None, b"\n"), ("yolo-scores", b" 0.900000\n")])
def test_yolo_text(photos, tmp_path, format, tail):
    tightbox.predict(make_model(), photos, out=tmp_path / "labels", format=format)
    row = b"0 0.187500 0.333333 0.250000 0.333333" + tail
    assert contents(tmp_path / "labels") == {"a.txt": row, "empty.txt": b"", "classes.txt": b"red\ngreen\nblue\n"}


def test_images_of_one_name_keep_their_own_outputs(tmp_path):
    for name in ("day/1.png", "night/1.png", "night/1.jpg"):
        save_picture(tmp_path / "in" / name, [RED])
    tightbox.predict(make_model(), tmp_path / "in", out=tmp_path / "text", draw=tmp_path / "drawn")
    assert set(contents(tmp_path / "text")) == {"day/1.txt", "night/1.png.txt", "night/1.jpg.txt", "classes.txt"}
    assert set(contents(tmp_path / "drawn")) == {"day/1.jpg", "night/1.png.jpg", "night/1.jpg.jpg"}


@pytest.mark.parametrize(
    "options",
    [{"out": "instances_val.json"}, {"out": "labels.csv"}, {"out": "val"}, {"out": "val/x.txt"}, {"draw": "val"}],
)
def test_labels_and_inputs_are_never_overwritten(tmp_path, options):
    save_coco(tmp_path, {1: [RED]})
    image = save_picture(tmp_path / "val/x.jpg", [RED])
    (tmp_path / "val/x.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    (tmp_path / "labels.csv").write_text("filename,width,height,class,xmin,ymin,xmax,ymax\n")
    before = contents(tmp_path)
    with pytest.raises(TightboxError, match=r"exists|overwrite"):
        tightbox.predict(make_model(), image, **{key: tmp_path / name for key, name in options.items()})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "format"), [("out.json", None), ("out.csv", None), ("out.json", "coco")])
def test_a_second_run_replaces_the_first_and_ignores_its_drawings(photos, name, format):
    for threshold in (1, 0.1, 0.5):
        options = {"out": photos / name, "format": format, "draw": photos / "drawn", "threshold": threshold}
        assert tightbox.predict(make_model(), photos, **options).images == 2
    assert "0.9" in (photos / name).read_text() and "0.2" not in (photos / name).read_text()
    assert np.asarray(Image.open(photos / "drawn/a.jpg"))[..., 1].max() > 200


def test_an_interrupted_run_leaves_the_earlier_output(photos, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    tightbox.predict(make_model(), photos, out=tmp_path / "out.json")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        tightbox.predict(make_model(), photos, out=tmp_path / "out.json", progress=interrupt)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("named", ["", "instances_val.json"])
def test_coco_results_take_the_datasets_ids_and_every_box(tmp_path, named):
    save_coco(tmp_path / "data", {50: [RED], 4: [BLUE]})
    tightbox.predict(make_model(), tmp_path / "data/val", ids=tmp_path / "data" / named, out=tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"image_id": 50, "category_id": 3, "bbox": [8, 16, 32, 32], "score": 0.9},
        {"image_id": 4, "category_id": 11, "bbox": [64, 24, 32, 48], "score": 0.2},
    ]


def test_a_servers_image_list_needs_no_annotations_and_selects_the_images(photos, tmp_path, capsys):
    info = {"images": [{"id": 466319, "file_name": "a.png"}], "categories": [{"id": 90, "name": "Blue"}]}
    (tmp_path / "image_info.json").write_text(json.dumps(info), encoding="utf-8-sig")
    assert tightbox.predict(make_model(), photos, ids=tmp_path / "image_info.json").images == 1
    expected = {"image_id": 466319, "category_id": 90, "bbox": [64, 24, 32, 48], "score": 0.2}
    assert json.loads(capsys.readouterr().out) == [expected]


def test_folders_tell_images_of_one_name_apart(tmp_path, capsys):
    save_picture(tmp_path / "train/1.png", [BLUE])
    save_picture(tmp_path / "val/1.png", [RED])
    info = tmp_path / "info.json"
    info.write_text(json.dumps({"images": [{"id": 5, "file_name": "val\\1.png"}]}))
    tightbox.predict(make_model(), tmp_path, ids=info)
    assert [(row["image_id"], row["category_id"]) for row in json.loads(capsys.readouterr().out)] == [(5, 7)]
    for file_name, cause in [("1.png", "which is which"), ("2.png", "None of the images")]:
        info.write_text(json.dumps({"images": [{"id": 5, "file_name": file_name}]}))
        with pytest.raises(TightboxError, match=cause):
            tightbox.predict(make_model(), tmp_path, ids=info)


def test_a_carriage_return_in_a_name_starts_no_new_row(tmp_path):
    model, photo = make_model(names=("a\r=1+1", "b", "c")), save_picture(tmp_path / "a.png", [(8, 8, 40, 40, 0)])
    tightbox.predict(model, photo, out=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["a\r=1+1"]
