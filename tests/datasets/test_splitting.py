import pytest
from label_files import Picture, images_of, jpeg, random_pictures, table, voc, write, yolo

from tightbox.datasets import evaluation_split, read_dataset, training_splits
from tightbox.errors import TightboxError

BOX = [("cat", 1, 2, 30, 40)]


def dataset(folder, pictures, images=None):
    return read_dataset(write(folder, table(pictures) | (images or images_of(pictures, "."))))


@pytest.mark.parametrize(
    ("folders", "scored"), [(["train", "val", "test"], "val"), (["train", "test"], "test"), (["test"], "test")]
)
def test_val_else_test(tmp_path, folders, scored):
    for folder in folders:
        write(tmp_path / folder, voc(random_pictures(5)) | images_of(random_pictures(5)))
    data = read_dataset(tmp_path)
    train, val = training_splits(data)
    assert evaluation_split(data) == (scored, data.splits[scored])
    assert val is data.splits[scored] if len(folders) > 1 else (len(train), len(val)) == (4, 1)
    assert training_splits(data, validate=False) == (data.splits[folders[0]], None)
    assert list(read_dataset(tmp_path, splits=["train"]).splits) == folders[:1]
    with pytest.raises(TightboxError, match="has no nope split"):
        evaluation_split(data, "nope")


def test_the_hold_out_is_seeded_and_is_what_evaluation_scores(tmp_path, caplog):
    caplog.set_level("INFO")
    data = dataset(tmp_path, random_pictures(30))
    train, val = training_splits(data)
    assert (len(val), sorted(train.paths + val.paths)) == (6, data.splits["train"].paths)
    assert "hold-out of 6 of 30" in caplog.text
    assert evaluation_split(data)[1].paths == val.paths != training_splits(data, seed=1)[1].paths


@pytest.mark.parametrize("group", ["folder", r"^(clip\d+)_"])
def test_related_images_stay_together(tmp_path, group):
    pictures = [Picture(f"{clip}/clip{clip}_{frame}.jpg", BOX) for clip in range(5) for frame in range(4)]
    data = dataset(tmp_path, pictures)
    for seed in range(5):
        train, val = ({s.path.parent for s in split} for split in training_splits(data, seed=seed, group=group))
        assert (len(train), len(val)) == (4, 1)
    with pytest.raises(TightboxError, match="one group"):
        training_splits(data, group="clip")


def test_copies_stay_together_and_a_rare_class_stays_in_training(tmp_path):
    pictures = [Picture(f"{n}.jpg", BOX) for n in range(8)] + [Picture("rare.jpg", [("café", 1, 2, 3, 4)])]
    data = dataset(tmp_path, pictures, {picture.name: jpeg(n // 2) for n, picture in enumerate(pictures)})
    for seed in range(8):
        first, second = (sample.path.read_bytes() for sample in training_splits(data, seed=seed)[1])
        assert first == second


def test_one_image_trains_without_validation(tmp_path):
    train, val = training_splits(dataset(tmp_path, [Picture("a.jpg", BOX)]))
    assert (len(train), val) == (1, None)


def test_fractions_without_images_are_not_scored(tmp_path):
    with pytest.raises(TightboxError, match="do not give its size"):
        evaluation_split(read_dataset(write(tmp_path, yolo(random_pictures(2)))), "train")
