import io
import json
from xml.etree import ElementTree

import label_files
import numpy as np
import pytest
import yaml
from inference.rectangles import picture
from label_files import HEIGHT, WIDTH, Picture, contents, voc_xml, write
from numpy.testing import assert_allclose
from PIL import Image, ImageOps
from refining.patches import patch_model

import tightbox
from tightbox.cli import main
from tightbox.errors import TightboxError
from tightbox.refining import review

LOOSE, TIGHT = (15, 14, 85, 55), (20, 10, 80, 60)
PICTURES = [Picture("1.png", [("cat", *LOOSE), ("café", 100, 20, 150, 40)]), Picture("2.png", [("猫 dog", *LOOSE)])]


def png(orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(picture(HEIGHT, WIDTH, [(*TIGHT, 0)])).save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


IMAGES = {"images/1.png": png(), "images/2.png": png()}
YOLO_ROW = "0 0.25 0.345 0.35 0.41"
YOLO_TIGHT = "0 0.25000000 0.35000000 0.30000000 0.50000000"


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refined(tmp_path, files, main_file="", **options):
    before = snapshot(write(tmp_path / "in", files))
    done = tightbox.refine(tmp_path / "in" / main_file, tmp_path / "out", **{"model": patch_model()} | options)
    assert snapshot(tmp_path / "in") == before
    return done


def coco_of(annotations, width=WIDTH, height=HEIGHT, name="images/1.png"):
    rows = [{"id": id, "image_id": 7, "category_id": 3} | row for id, row in enumerate(annotations)]
    image = {"id": 7, "file_name": name, "width": width, "height": height, "license": 1}
    return {"info": {"year": 2020}, "images": [image], "annotations": rows, "categories": [{"id": 3, "name": "cat"}]}


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "cvat", "labelme", "createml", "table", "via"])
def test_every_format_comes_out_tight_in_its_own_format_or_as_coco(tmp_path, format):
    labels = getattr(label_files, format)(PICTURES)
    done = refined(tmp_path, labels | IMAGES)
    data = tightbox.read_dataset(done.path)
    assert (data.format, data.problems) == (format if format in ("yolo", "voc") else "coco", [])
    assert [p.objects for p in contents(data.splits["train"], data.names)] == [
        [("cat", *TIGHT), ("café", 100, 20, 150, 40)],
        [("猫 dog", *TIGHT)],
    ]
    assert (done.images, done.boxes, done.moved) == (2, 3, 2)
    if data.format == format:
        assert set(snapshot(done.path)) == {*labels, *IMAGES, "review.html"}


def test_coco_keeps_everything_but_the_box_and_its_own_area(tmp_path):
    box, outline = [15, 14, 70, 41], [[20, 10, 80, 10, 80, 60]]
    content = coco_of(
        [
            {"bbox": box, "area": 2870, "attributes": {"occluded": True}, "big": 2**70},
            {"bbox": box, "area": 2870, "segmentation": outline, "image_id": "7"},
            {"bbox": [85, 55, -70, -41], "area": 12},
            {"bbox": box, "iscrowd": 1, "segmentation": {"counts": "abc", "size": [100, 200]}},
            {"segmentation": outline},
            {"bbox": [100.123456789, 20, 30.1, 20.7]},
            {"bbox": [30, 30, 0, 0]},
            {"bbox": box, "image_id": 99},
            {"bbox": box, "attributes": {"rotation": 30.0}},
        ]
    )
    done = refined(tmp_path, {"annotations/val.json": "\ufeff" + json.dumps(content), **IMAGES}, "annotations/val.json")
    for row in content["annotations"][:3]:
        row["bbox"] = [20, 10, 60, 50]
    content["annotations"][0]["area"] = 3000
    assert json.loads((done.path / "annotations/val.json").read_bytes()) == content
    assert (done.moved, done.left_alone) == (3, 3)


@pytest.mark.parametrize("origin", [0, 1])
def test_voc_keeps_its_tags_and_whole_numbers(tmp_path, origin):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox></part>"
    turned = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    extras = {"1": f"<pose>Left</pose><!-- checked -->{part}", "2": "<difficult>1</difficult>", "3": turned}
    files = {f"Annotations/{stem}.xml": voc_xml([("a &amp; b", *LOOSE)], extra=extra) for stem, extra in extras.items()}
    lists = {"ImageSets/Main/val.txt": "1\n2\n3\n", "ImageSets/Main/cat_val.txt": "1 1\n"}
    given = files | lists | IMAGES | {"images/3.png": png()}
    done = refined(tmp_path, given, model=patch_model(error=0.3), voc_origin=origin)
    files["Annotations/1.xml"] = voc_xml([("a &amp; b", 20 + origin, 10 + origin, 80, 60)], extra=extras["1"])
    assert {name: (done.path / name).read_text() for name in files | lists} == files | lists
    assert done.left_alone == 2


def test_yolo_keeps_polygons_comments_and_line_ends_and_points_at_the_copy(tmp_path):
    polygon = "0 0.1 0.1 0.4 0.1 0.4 0.6\r\n"
    config = f"path: {tmp_path / 'in'}\ntrain: {tmp_path / 'in/images'}\nnames: ['no']\nroboflow: {{version: 2}}\n"
    labels = {"labels/1.txt": f"{polygon}\r\n{YOLO_ROW} # ok\r\n0;0,25;0,345;0,35;0,41"}
    done = refined(tmp_path, {"data.yaml": config, "labels.cache": "stale", **labels, **IMAGES})
    written = snapshot(done.path)
    assert written["labels/1.txt"].decode() == f"{polygon}\r\n{YOLO_TIGHT} # ok\r\n{YOLO_TIGHT}"
    assert yaml.safe_load(written["data.yaml"]) == {"train": "images", "names": {0: "no"}, "roboflow": {"version": 2}}
    assert set(written) == {"data.yaml", "review.html", *labels, *IMAGES}


def test_a_pose_keeps_its_keypoints(tmp_path):
    config = "train: images\nnames: [cat]\nkpt_shape: [1, 3]\n"
    done = refined(tmp_path, {"data.yaml": config, "labels/1.txt": f"{YOLO_ROW} 0.3125 0.4 2\n", **IMAGES})
    assert (done.path / "labels/1.txt").read_text() == f"{YOLO_TIGHT} 0.3125 0.4 2\n"
    assert yaml.safe_load((done.path / "data.yaml").read_text())["kpt_shape"] == [1, 3]


@pytest.mark.parametrize("config", [{}, {"obj.data": "train = train.txt\nvalid = val.txt\nnames = obj.names\n"}])
def test_yolo_lists_are_written_anew_and_another_split_is_copied_as_it_is(tmp_path, config):
    lists = {"train.txt": str(tmp_path / "in/images/1.png"), "val.txt": str(tmp_path / "in/images/2.png")}
    labels = {"images/1.txt": YOLO_ROW, "images/2.txt": YOLO_ROW, "obj.names": "cat\n"}
    done = refined(tmp_path, config | lists | labels | IMAGES, split="train")
    data = tightbox.read_dataset(done.path)
    assert [split[0].path for split in data.splits.values()] == [done.path / name for name in IMAGES]
    assert_allclose([split.boxes[0] for split in data.splits.values()], [TIGHT, LOOSE], atol=1e-4)
    assert data.names == ["cat"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_made_without_the_exif_rotation_stay_in_their_frame(tmp_path, orientation):
    done = refined(tmp_path, {"a.json": coco_of([{"bbox": [15, 14, 70, 41]}]), "images/1.png": png(orientation)})
    assert json.loads((done.path / "a.json").read_bytes())["annotations"][0]["bbox"] == [20, 10, 60, 50]
    upright = ImageOps.exif_transpose(Image.open(done.path / "images/1.png"))
    assert tuple(tightbox.read_dataset(done.path).splits["train"].boxes[0]) == upright.getbbox()


def test_labels_of_a_resized_image_stay_at_their_scale(tmp_path):
    done = refined(tmp_path, {"1.xml": voc_xml([("cat", 30, 28, 170, 110)], size=(400, 200)), "1.png": png()})
    assert [side.text for side in ElementTree.parse(done.path / "1.xml").find("*/bndbox")] == ["40", "20", "160", "120"]


def test_images_from_elsewhere_join_the_labels_unless_only_labels_are_wanted(tmp_path):
    images, labels = write(tmp_path / "photos", IMAGES), {"a.json": coco_of([{"bbox": [15, 14, 70, 41]}])}
    assert set(snapshot(refined(tmp_path, labels, images=images).path)) == {"a.json", "images/1.png", "review.html"}
    bare = tightbox.refine(tmp_path / "in", tmp_path / "bare", model=patch_model(), images=images, copy_images=False)
    assert set(snapshot(bare.path)) == {"a.json", "review.html"}
    with pytest.raises(TightboxError, match="inside the dataset"):
        tightbox.refine(tmp_path / "in", images / "images/new", model=patch_model(), images=images)


@pytest.mark.parametrize("labelled", [True, False])
def test_results_keep_their_rows_and_fields(tmp_path, labelled):
    rows = [
        {"image_id": 2, "category_id": 90, "bbox": [15, 14, 70, 41], "score": 0.123456789012, "track": [1, None]},
        {"image_id": 1, "category_id": 0, "bbox": [100.1, 20, 30.3, 20], "score": 0.9},
        {"image_id": "2", "category_id": 1, "bbox": [15, 14, 70, 41], "score": 1e-5, "area": 2870},
    ]
    files = {"found.json": rows} | IMAGES | (label_files.coco(PICTURES) if labelled else {})
    done = refined(tmp_path, files, results=tmp_path / "in/found.json")
    rows[0]["bbox"] = rows[2]["bbox"] = [20, 10, 60, 50]
    rows[2]["area"] = 3000
    assert json.loads(done.path.read_bytes()) == rows
    assert set(snapshot(tmp_path / "out")) == {"found.json", "review.html"}


@pytest.mark.parametrize(
    ("row", "message"),
    [({"image_id": 5}, "not in this split"), ({"bbox": [9, 9, -3, 4]}, "left, top"), ({"bbox": [0.1] * 4}, "pixels")],
)
def test_results_that_do_not_fit_are_refused(tmp_path, row, message):
    rows = [{"image_id": 1, "category_id": 1, "bbox": [15, 14, 70, 41], "score": 1} | row]
    with pytest.raises(TightboxError, match=message):
        refined(tmp_path, label_files.coco(PICTURES) | IMAGES, results=write(tmp_path, {"r.json": rows}) / "r.json")
    assert not (tmp_path / "out").exists()


def test_results_for_a_missing_image_stay(tmp_path):
    rows = [{"image_id": id, "category_id": 1, "bbox": [15, 14, 70, 41], "score": 1} for id in (1, 2)]
    files = label_files.coco(PICTURES) | {"images/2.png": png()}
    done = refined(tmp_path, files, results=write(tmp_path, {"r.json": rows}) / "r.json")
    assert [row["bbox"] for row in json.loads(done.path.read_bytes())] == [[15, 14, 70, 41], [20, 10, 60, 50]]
    assert [path.name for path in done.failures] == ["1.png"]


@pytest.mark.parametrize(
    ("ids", "split", "of"),
    [([1, 2, 3], None, "val"), ([1], None, "val"), ([1, 9], None, "test"), ([1], "test", "test")],
)
def test_results_go_to_the_split_that_they_fit(tmp_path, ids, split, of):
    assert results_of_two_splits(tmp_path, [1, 9], ids, split).moved == (len(ids) if of == "val" else 0)


def test_results_that_fill_the_test_split_are_not_fitted_to_the_validation_images(tmp_path):
    with pytest.raises(TightboxError, match="whole test split or of a part of val"):
        results_of_two_splits(tmp_path, [1, 2], [1, 2], None)
    assert results_of_two_splits(tmp_path, [1, 2], [1, 2], "valid").moved == 2


def results_of_two_splits(tmp_path, test_ids, ids, split):
    """Only the validation images show an object."""
    Image.new("RGB", (WIDTH, HEIGHT)).save(blank := io.BytesIO(), "PNG")
    files = {}
    for name, own, image in (("val", [1, 2, 3], png()), ("test", test_ids, blank.getvalue())):
        files[f"{name}/a.json"] = coco_of([]) | {"images": [{"id": id, "file_name": f"{name}{id}.png"} for id in own]}
        files |= {f"{name}/{name}{id}.png": image for id in own}
    rows = [{"image_id": id, "category_id": 3, "bbox": [15, 14, 70, 41], "score": 1} for id in ids]
    return refined(tmp_path, files, results=write(tmp_path, {"r.json": rows}) / "r.json", split=split)


def test_a_margin_is_not_rounded_away_in_a_file_of_whole_numbers(tmp_path):
    done = refined(tmp_path, {"1.xml": voc_xml([("cat", *LOOSE)]), "1.png": png()}, margin=0.005)
    assert tightbox.read_dataset(done.path).splits["train"].boxes.tolist() == [[19, 9, 81, 61]]


def test_a_file_in_which_nothing_moved_is_copied_byte_for_byte(tmp_path):
    text = "\ufeff<?xml version='1.0'?>\r\n<!-- CC BY -->\r\n" + voc_xml([("cat", *TIGHT)]).replace("\n", "\r\n")
    assert (refined(tmp_path, {"1.xml": text, "1.png": png()}).path / "1.xml").read_bytes() == text.encode()


def test_a_validation_split_that_repeats_the_training_split_stays_in_the_configuration(tmp_path):
    files = {"data.yaml": "train: images\nval: images\nnames: [cat]\n", "labels/1.txt": YOLO_ROW, **IMAGES}
    assert yaml.safe_load((refined(tmp_path, files).path / "data.yaml").read_bytes())["val"] == "images"


def test_the_output_may_lie_beside_a_main_file_but_not_among_the_labels(tmp_path, caplog):
    table = "filename,class,xmin,ymin,xmax,ymax,note\nimages/1.png,cat,15,14,85,55,shy\n"
    write(tmp_path, {"a.csv": table, "data.yaml": "train: images\nnames: [cat]\n", "labels/1.txt": YOLO_ROW, **IMAGES})
    done = tightbox.refine(tmp_path / "a.csv", tmp_path / "out", model=patch_model())
    assert tightbox.read_dataset(done.path).splits["train"].boxes.tolist() == [list(TIGHT)]
    assert "Other columns, attributes and outlines are not copied" in caplog.text
    with pytest.raises(TightboxError, match="inside the dataset"):
        tightbox.refine(tmp_path / "data.yaml", tmp_path / "labels/new", model=patch_model())


@pytest.mark.parametrize("folder", ["labels/train", "obj_train_data"])
def test_yolo_images_from_elsewhere_are_put_where_their_labels_are_found(tmp_path, folder):
    images = write(tmp_path / "photos", {"1.png": png()})
    files = {"data.yaml": "train: train.txt\nnames: [cat]\n", "train.txt": "1.png\n", f"{folder}/1.txt": YOLO_ROW}
    done = refined(tmp_path, files, images=images)
    assert_allclose(tightbox.read_dataset(done.path).splits["train"].boxes, [TIGHT], atol=1e-4)


def test_a_yolo_list_keeps_its_missing_and_damaged_images(tmp_path):
    files = {"data.yaml": "train: train.txt\nnames: [cat]\n", "labels/1.txt": YOLO_ROW, "labels/2.txt": YOLO_ROW}
    files |= {"train.txt": "images/1.png\nimages/2.png\nimages/3.png\n", **IMAGES, "images/2.png": b"half"}
    done = refined(tmp_path, files)
    assert tightbox.read_dataset(done.path).splits["train"].counts.tolist() == [1, 1, 0]
    assert (done.path / "images/2.png").read_bytes() == b"half"


def test_a_yolo_image_without_labels_needs_no_configuration(tmp_path):
    assert refined(tmp_path, {"labels/1.txt": YOLO_ROW, **IMAGES}).moved == 1


def test_no_results_and_no_labels_are_fine(tmp_path):
    files = {"a.json": coco_of([]), **IMAGES}
    assert refined(tmp_path / "a", files, results=write(tmp_path, {"r.json": []}) / "r.json").path.read_text() == "[]"
    assert refined(tmp_path / "b", files).boxes == 0


@pytest.mark.parametrize(
    ("out", "message"),
    [("in", "inside"), ("in/new", "inside"), ("link", "inside"), ("full", "empty"), ("new/../full", "empty")],
)
def test_nothing_is_written_in_place_or_over_other_files(tmp_path, out, message):
    write(tmp_path / "in", label_files.voc(PICTURES) | IMAGES)
    (tmp_path / "link").symlink_to(tmp_path / "in")
    before = snapshot(write(tmp_path, {"full/notes.txt": "mine"}))
    with pytest.raises(TightboxError, match=message):
        tightbox.refine(tmp_path / "in", tmp_path / out, model=patch_model())
    assert snapshot(tmp_path) == before


def test_an_interrupted_or_hopeless_run_leaves_nothing(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(TightboxError, match="No image could be read"):
        refined(tmp_path, label_files.voc(PICTURES))
    with pytest.raises(KeyboardInterrupt):
        refined(tmp_path, IMAGES, progress=interrupt)
    assert not (tmp_path / "out").exists()


def test_the_command_pads_and_names_an_unreadable_image_whose_labels_stay(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tightbox.refining.api.load", lambda model, device: patch_model())
    labels = label_files.voc(PICTURES)
    write(tmp_path / "in", labels | IMAGES | {"images/2.png": png()[:-30]})
    with pytest.raises(SystemExit, match="1"):
        main(["refine", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--margin", "2"])
    printed = capsys.readouterr()
    assert printed.out == f"{tmp_path / 'out'}\n"
    assert "2.png" in printed.err and "Moved 2 of 2 boxes" in printed.err
    assert (tmp_path / "out/Annotations/2.xml").read_text() == labels["Annotations/2.xml"]
    assert tightbox.read_dataset(tmp_path / "out").splits["train"].boxes[0].tolist() == [18, 8, 82, 62]


def test_the_page_shows_the_largest_moves_first_and_names_as_text(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(review, "MOST_SHOWN", 3)
    name = "</bdi><script>alert(1)</script> \"'&amp; " + "long" * 40
    content = coco_of([{"bbox": [20 - step, 10, 60 + step, 50]} for step in (2, 15, 0, 1, 6)], name="<i>&.png")
    content["categories"][0]["name"] = name
    page = open_page(refined(tmp_path, {"a.json": content, "<i>&.png": png()}).page, width=390)
    assert page.locator(".sides > span:first-child b").all_text_contents() == ["+15.0", "+6.0", "+2.0"]
    assert page.locator(".name b").all_text_contents() == [name] * 3
    assert page.locator(".file").all_text_contents() == ["<i>&.png"] * 3
    drawn = page.locator(".picture path.green").first.evaluate(
        "path => { const b = path.getBBox(); return [b.x, b.y, b.width] }"
    )
    assert np.allclose(drawn, [20, 10, 60])
