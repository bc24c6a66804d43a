"""The rules that all formats share: recognition, splits, image sizes and mending."""

import io
import pickle

import numpy as np
import pytest
from label_files import Picture, coco, contents, images_of, jpeg, kinds, random_pictures, table, voc, voc_xml, write
from PIL import Image

from tightbox.datasets import layout, read_dataset
from tightbox.errors import TightboxError
from tightbox.images import read_image

PICTURES = random_pictures(4)
IMAGES = images_of(PICTURES)


def test_of_two_formats_the_first_with_splits_is_read(tmp_path, caplog):
    caplog.set_level("INFO")
    write(tmp_path, IMAGES | voc(PICTURES) | table(PICTURES))
    assert read_dataset(tmp_path).format == "voc"
    write(tmp_path, {"train.csv": table(PICTURES[:3])["labels.csv"], "test.csv": table(PICTURES[3:])["labels.csv"]})
    data = read_dataset(tmp_path)
    assert (data.format, {name: len(s) for name, s in data.splits.items()}) == ("csv", {"train": 3, "test": 1})
    assert "the csv labels were read" in caplog.text
    assert read_dataset(tmp_path, format="voc").format == "voc"


def test_strays_do_not_displace_the_labels(tmp_path):
    predictions = "image,class,score,x1,y1,x2,y2\n000000.jpg,cat,0.9,1,2,3,4"
    strays = {"data.yaml": "train: a/b\nval: a/c\nnames: [cat]", "README.txt": "Cats", "found.csv": predictions}
    data = read_dataset(write(tmp_path, IMAGES | table(PICTURES) | strays))
    assert (contents(data.splits["train"], data.names), kinds(data)) == (PICTURES, ["file passed over"])


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        ("Validation", "val"),
        ("images/train2017", "train"),
        ("obj_Test_data", "test"),
        ("VisDrone-DET-test-dev", "test"),
        ("train_station", None),
        ("trainval", None),
        ("contest", None),
    ],
)
def test_split_folders(folder, split):
    assert layout.split_in_folders(folder) == split


def test_one_label_file_follows_its_images_split_folders(tmp_path):
    files = images_of(PICTURES[:3], "train") | images_of(PICTURES[3:], "val") | coco(PICTURES)
    assert [len(split) for split in read_dataset(write(tmp_path, files)).splits.values()] == [3, 1]


def test_images_of_one_name_are_told_apart_by_their_folders(tmp_path):
    files = {f"annotations/{video}/1.xml": voc_xml([(video, 1, 2, 3, 4)]) for video in ("a", "b", "c")}
    files |= {"frames/a/1.jpg": jpeg(), "frames/b/1.jpg": jpeg(), "frames/c/2.jpg": jpeg()}
    data = read_dataset(write(tmp_path, files))
    assert [sample.path.parent.name for sample in data.splits["train"]] == ["a", "b", "c"]
    assert kinds(data) == ["missing image"]


def test_an_image_that_could_be_either_of_two_is_refused(tmp_path):
    write(tmp_path, images_of(PICTURES, "day") | images_of(PICTURES, "night") | coco(PICTURES))
    with pytest.raises(TightboxError, match=r"day and .*night hold"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("broken", ["", '{"info": {'])
def test_a_broken_split_file_does_not_vanish(tmp_path, broken):
    write(tmp_path, IMAGES | {"train.json": coco(PICTURES)["annotations.json"], "val.json": broken})
    with pytest.raises(TightboxError, match=r"val\.json: is not valid JSON"):
        read_dataset(tmp_path)


def test_no_labels_and_no_folder(tmp_path):
    with pytest.raises(TightboxError, match="no labels found"):
        read_dataset(write(tmp_path, IMAGES | {"notes.txt": "Taken in May", "run/metrics.csv": "step,loss\n1,2"}))
    with pytest.raises(TightboxError, match="no such folder"):
        read_dataset(tmp_path / "gone")


def test_boxes_are_mended_counted_and_named(tmp_path):
    boxes = [(30, 40, 10, 20), (10, 20, 30, 40), (5, 5, 5, 9), (-5, 0, 9, 120), (300, 0, 310, 9), ("nan", 0, 1, 1)]
    data = read_dataset(write(tmp_path, {"a.jpg": jpeg(), "a.xml": voc_xml([("cat", *box) for box in boxes])}))
    assert data.splits["train"].boxes.tolist() == [[10, 20, 30, 40], [0, 0, 9, 100]]
    expected = ["box outside the image", "clipped box", "duplicate box", "empty box", "invalid box", "inverted box"]
    assert kinds(data) == expected
    assert {(problem.severity, problem.file) for problem in data.problems} == {("notice", str(tmp_path / "a.xml"))}


def marked_photo(orientation):
    pixels = np.zeros((100, 200), np.uint8)
    pixels[8:40, 16:64] = 255
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", exif=exif, quality=95)
    return buffer.getvalue()


def test_boxes_labelled_unrotated_land_on_their_objects(tmp_path):
    for orientation in range(1, 9):
        files = {"jpg": marked_photo(orientation), "xml": voc_xml([("mark", 16, 8, 64, 40)])}
        write(tmp_path, {f"{orientation}.{suffix}": content for suffix, content in files.items()})
    for sample in read_dataset(tmp_path).splits["train"]:
        image = read_image(sample.path)
        ys, xs = np.nonzero(image[..., 0] > 127)
        assert image.shape[:2] == (sample.height, sample.width)
        assert sample.objects.boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_boxes_labelled_upright_stay(tmp_path):
    files = {"a.jpg": marked_photo(6), "a.xml": voc_xml([("mark", 60, 16, 92, 64)], (100, 200))}
    files |= {"b.jpg": marked_photo(3), "b.xml": voc_xml([("mark", 136, 60, 184, 92)])}
    data = read_dataset(write(tmp_path, files))
    assert (data.splits["train"].boxes.tolist(), data.problems) == ([[60, 16, 92, 64], [136, 60, 184, 92]], [])


@pytest.mark.parametrize(
    ("declared", "box", "expected", "kind"),
    [
        ((400, 200), (20, 20, 300, 80), [10, 10, 150, 40], "resized image"),
        ((100, 50), (20, 20, 150, 80), [20, 20, 150, 80], "wrong declared size"),
        ((100, 200), (20, 20, 150, 80), [20, 20, 150, 80], "wrong declared size"),
        ((400, 400), (20, 20, 300, 300), [20, 20, 200, 100], "wrong image size"),
    ],
)
def test_a_declared_size_that_is_not_the_images(tmp_path, declared, box, expected, kind):
    data = read_dataset(write(tmp_path, {"a.jpg": jpeg(), "a.xml": voc_xml([("cat", *box)], declared)}))
    assert data.splits["train"].boxes.tolist() == [expected]
    assert kind in kinds(data)


def test_a_split_is_a_sequence_with_flat_columns(tmp_path):
    pictures = [*PICTURES[:3], Picture(PICTURES[3].name, [])]
    data = read_dataset(write(tmp_path, IMAGES | voc(pictures)))
    split = pickle.loads(pickle.dumps(data.splits["train"]))
    assert (split.counts.tolist(), split.boxes.dtype, split[-1].objects.boxes.shape) == ([3, 3, 3, 0], "f4", (0, 4))
    assert contents(split.subset([2, 3, 0]), data.names) == [pictures[2], pictures[3], pictures[0]]
    assert ([sample.id for sample in split[1::2]], len(split.subset([]))) == ([1, 3], 0)
