import json

import pytest
from label_files import Picture, images_of, jpeg, kinds, random_pictures, voc, voc_xml, write
from PIL import Image

from tightbox.cli import main
from tightbox.datasets import check_dataset, read_dataset, require_trainable, training_splits
from tightbox.errors import TightboxError

PICTURES = random_pictures(3)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "set/train", voc(PICTURES) | images_of(PICTURES))
    write(tmp_path / "set/val", voc([Picture("a.jpg", PICTURES[0].objects)]) | {"images/a.jpg": jpeg(9)})
    return tmp_path / "set"


def run(*arguments):
    with pytest.raises(SystemExit) as end:
        main([str(argument) for argument in arguments])
    return end.value.code


def test_counts_and_contact_sheet(folder, capsys):
    assert run("check", folder, "--json", "--sheet", folder.parent / "sheet.png") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["problems"]) == ("voc", [])
    assert report["splits"]["train"]["classes"] == {"café": 3, "cat": 3, "猫 dog": 3}
    with Image.open(folder.parent / "sheet.png") as sheet:
        assert sheet.width > 4 * 480


def test_notices_pass_and_every_error_is_listed(folder, capsys):
    write(folder, {"val/Annotations/a.xml": voc_xml([("cat", 1, 2, 300, 40)])})
    assert run("check", folder) == 0
    assert "clipped box (1)" in capsys.readouterr().out
    write(folder, {"train/Annotations/000000.xml": "", "train/images/000001.jpg": jpeg()[:-200]})
    (folder / "train/images/000002.jpg").unlink()
    assert run("check", folder) == 1
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("000000.xml", "000001.jpg", "000002.jpg", "3 errors"))


@pytest.mark.parametrize(
    ("image", "kind"),
    [(jpeg(1), "image in two splits"), (jpeg(1, quality=90), "similar images in two splits")],
    ids="ab",
)
def test_the_same_picture_in_two_splits(folder, image, kind):
    report = check_dataset(write(folder, {"val/images/a.jpg": image}))
    assert kinds(report) == [kind]
    assert "000001.jpg" in report.problems[0].message


def test_tiles_are_suggested_only_where_scaling_shrinks_boxes(folder):
    assert kinds(check_dataset(folder, size=200)) == []
    assert "--tile" in check_dataset(folder, size=32).problems[0].message


def test_training_is_refused_only_for_the_images_that_it_uses(folder, caplog):
    write(folder, {"val/images/a.jpg": jpeg()[:-200], "train/Annotations/000000.xml": voc_xml([("cat", 1, 1, 1, 9)])})
    data = read_dataset(folder)
    require_trainable(data, *training_splits(data, validate=False), 640)
    assert "has no area" in caplog.text
    with pytest.raises(TightboxError, match=r"a\.jpg: the image cannot be read"):
        require_trainable(data, *training_splits(data), 640)


def test_training_needs_boxes(tmp_path):
    data = read_dataset(write(tmp_path, {"a.jpg": jpeg(), "a.xml": voc_xml([])}))
    with pytest.raises(TightboxError, match="no boxes"):
        require_trainable(data, *training_splits(data), 640)
