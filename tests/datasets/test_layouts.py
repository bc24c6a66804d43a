"""Folders as labelling tools and their users leave them."""

import json

import pytest
from label_files import coco, contents, images_of, jpeg, kinds, random_pictures, table, voc_xml, write

from tightbox.datasets import convert_dataset, evaluation_split, read_dataset
from tightbox.errors import TightboxError

IMAGE, ROW, XML = jpeg(), "0 .5 .5 .2 .4", voc_xml([("cat", 1, 2, 3, 4)])


def stems(data):
    return {name: [sample.path.stem for sample in split] for name, split in data.splits.items()}


def test_label_studios_yolo_export_is_not_taken_for_coco(tmp_path):
    notes = {"categories": [{"id": 0, "name": "cat"}], "info": {"contributor": "Label Studio"}}
    files = {"images/a.jpg": IMAGE, "labels/a.txt": ROW, "classes.txt": "cat", "notes.json": notes}
    data = read_dataset(write(tmp_path, files))
    assert (data.format, data.names, data.problems) == ("yolo", ["cat"], [])


def test_long_json_is_recognised_whatever_comes_first(tmp_path):
    content = json.loads(coco(random_pictures(400))["annotations.json"])
    content["annotations"][0]["iscrowd"] = 1.0  # as pandas leaves it
    split = read_dataset(write(tmp_path / "a", {"x.json": json.dumps(content, sort_keys=True)})).splits["train"]
    assert (len(split), split.crowd.sum()) == (400, 1)
    outline = {"label": "cat", "points": [[n % 50, n % 30] for n in range(4000)]}
    files = {"a.jpg": IMAGE, "a.json": {"shapes": [outline], "imagePath": "a.jpg", "imageData": "A" * 20_000}}
    assert read_dataset(write(tmp_path / "b", files)).splits["train"].boxes.tolist() == [[0, 0, 49, 29]]


@pytest.mark.parametrize(("xml", "text", "format"), [("ab", "c", "voc"), ("c", "ab", "yolo")])
def test_an_image_saved_in_labelimgs_other_format_is_no_negative(tmp_path, xml, text, format):
    files = {f"{stem}.jpg": IMAGE for stem in "abc"} | {"classes.txt": "cat"}
    data = read_dataset(write(tmp_path, files | {f"{s}.xml": XML for s in xml} | {f"{s}.txt": ROW for s in text}))
    assert (data.format, stems(data)) == (format, {"train": ["a", "b"]})
    assert "unlabelled image" in kinds(data)


def test_each_folders_own_class_list_is_matched_by_name(tmp_path):
    for split, names in {"train": "cat\ndog", "test": "dog\nfox\ncat"}.items():
        write(tmp_path / split, {"a.jpg": IMAGE, "a.txt": ROW, "classes.txt": names})
    data = read_dataset(tmp_path)
    assert (data.names, data.category_ids) == (["cat", "dog", "fox"], [0, 1, 2])
    assert [split.labels.tolist() for split in data.splits.values()] == [[0], [1]]
    with pytest.raises(TightboxError, match=r"b\.txt: has no list of classes"):
        read_dataset(write(tmp_path / "val", {"b.jpg": IMAGE, "b.txt": ROW}).parent)


def test_a_yolo_list_takes_the_names_beside_it_and_labels_from_annotations(tmp_path):
    files = {"images/a.jpg": IMAGE, "annotations/a.txt": ROW, "val.txt": "./images/a.jpg", "data.yaml": "names: [cat]"}
    data = read_dataset(write(tmp_path, files) / "val.txt")
    assert contents(data.splits["val"], data.names) == [("a.jpg", [("cat", 80, 30, 120, 70)])]


def test_an_image_with_two_suffixes_keeps_its_labels(tmp_path):
    files = {"a.png.jpg": IMAGE, "a.png.txt": ROW, "a.jpg": IMAGE, "b.jpg": IMAGE, "b.jpg.txt": ROW}
    assert read_dataset(write(tmp_path, files)).splits["train"].counts.tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["{}_list.txt", "autosplit_{}.txt"])
@pytest.mark.parametrize(("suffix", "labels"), [("xml", XML), ("txt", ROW)], ids=["voc", "yolo"])
def test_lists_of_splits_by_other_names(tmp_path, name, suffix, labels):
    for stem, split in zip("ab", ("train", "val"), strict=True):
        write(tmp_path, {f"{stem}.jpg": IMAGE, f"{stem}.{suffix}": labels, name.format(split): f"./{stem}.jpg"})
    assert stems(read_dataset(tmp_path)) == {"train": ["a"], "val": ["b"]}


def test_a_voc_year_with_only_trainval_is_trained_on(tmp_path):
    lists = {"2007": {"trainval": "a", "test": "b"}, "2012": {"train": "c", "val": "d", "trainval": "c\nd"}}
    for year, own in zip(lists, ("ab", "cd"), strict=True):
        files = {f"Annotations/{s}.xml": XML for s in own} | {f"JPEGImages/{s}.jpg": IMAGE for s in own}
        write(tmp_path / year, files | {f"ImageSets/Main/{split}.txt": text for split, text in lists[year].items()})
    assert stems(read_dataset(tmp_path)) == {"train": ["c", "a"], "val": ["d"], "test": ["b"]}


def test_two_versions_of_the_labels_are_an_error_and_a_copy_is_not(tmp_path):
    pictures = random_pictures(5)
    text = table(pictures)["labels.csv"]
    write(tmp_path, images_of(pictures) | {"dev.csv": text, "val_copy.csv": text})
    assert (list(read_dataset(tmp_path).splits), set(kinds(read_dataset(tmp_path)))) == (["val"], {"labelled twice"})
    data = read_dataset(write(tmp_path, {"val_copy.csv": text.replace("cat", "lynx")}))
    with pytest.raises(TightboxError, match=r"dev\.csv and again in .*val_copy\.csv, differently"):
        evaluation_split(data)


def test_one_size_written_into_every_file_scales_no_box(tmp_path):
    boxes = {"a": (10, 10, 40, 40), "b": (120, 20, 190, 90)}
    for stem, box in boxes.items():
        write(tmp_path, {f"{stem}.jpg": IMAGE, f"{stem}.xml": voc_xml([("cat", *box)], (100, 50))})
    assert read_dataset(tmp_path).splits["train"].boxes.tolist() == [list(box) for box in boxes.values()]


def test_a_resized_image_may_have_no_boxes(tmp_path):
    assert kinds(read_dataset(write(tmp_path, {"a.jpg": IMAGE, "a.xml": voc_xml([], (100, 50))}))) == ["resized image"]


def test_names_that_are_numbers_are_the_ids(tmp_path):
    rows = "".join(f"{number}.jpg,{number},1,2,3,4\n" for number in (10, 2, 1))
    data = read_dataset(write(tmp_path, {"x.csv": f"image,class_id,x1,y1,x2,y2\n{rows}"}))
    assert (data.names, data.category_ids) == (["1", "2", "10"], [1, 2, 10])
    assert data.splits["train"].ids.tolist() == [10, 2, 1]


@pytest.mark.parametrize(
    "text",
    [
        "image,label,x0,y0,x1,y1\na.jpg,cat,10,20,40,60",
        "image,label,xmin,ymin,width,height\na.jpg,cat,10,20,30,40",
        "image,species,left,top,w,h\na.jpg,cat,10,20,30,40",
        "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,20,20,40,25,30,60,10,55",
        "image,class,class_name,x1,y1,x2,y2\nb.jpg,NA,NA,NA,NA,NA,NA\na.jpg,3,cat,10,20,40,60",
    ],
)
@pytest.mark.parametrize("name", ["x.csv", "x.txt"])
def test_more_tables(tmp_path, text, name):
    data = read_dataset(write(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, name: text}) / name)
    assert (data.names, data.splits["train"].boxes.tolist()) == (["cat"], [[10, 20, 40, 60]])


@pytest.mark.parametrize(("name", "cause"), [("x.csv", "x.csv has no header"), ("x.xlsx", "save it as CSV")])
def test_a_table_that_cannot_be_read_is_named(tmp_path, name, cause):
    with pytest.raises(TightboxError, match=cause):
        read_dataset(write(tmp_path, {"a.jpg": IMAGE, name: 'image_id,bbox\na,"[1, 2, 3, 4]"'}))


def test_a_task_that_nobody_labelled_is_no_negative_in_json_min(tmp_path):
    box = {"x": 10, "y": 10, "width": 5, "height": 5, "rectanglelabels": ["cat"], "original_width": 200}
    rows = [{"annotation_id": 1, "label": [box]}, {"annotation_id": 2}, {}]
    tasks = [row | {"id": id, "image": f"{id}.jpg"} for id, row in zip("abc", rows, strict=True)]
    assert stems(read_dataset(write(tmp_path, {"x.json": tasks}))) == {"train": ["a", "b"]}


def test_converting_from_the_main_file_does_not_write_among_the_images(tmp_path):
    write(tmp_path, {"images/a.jpg": IMAGE, "labels/a.txt": ROW, "data.yaml": "train: images\nnames: [cat]"})
    with pytest.raises(TightboxError, match="inside the dataset"):
        convert_dataset(tmp_path / "data.yaml", "voc", tmp_path / "images/out")


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    files = {"a.jpg": IMAGE, "a.txt": ROW + " .45 .4 1 .5 .5 0 .55 .6 1 .5 .6 1", "b.jpg": IMAGE, "b.txt": ROW}
    with pytest.raises(TightboxError, match="kpt_shape"):
        read_dataset(write(tmp_path, files))


@pytest.mark.parametrize("names", [("a.png", "a.jpg"), ("a.jpg", "a.png")])
def test_a_listed_image_does_not_stand_in_for_a_missing_namesake(tmp_path, names):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    boxes = [{"image_id": number, "category_id": 1, "bbox": [1, 2, 3, 4]} for number in range(2)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    data = read_dataset(write(tmp_path, {"a.jpg": IMAGE, "labels.json": content}))
    assert tuple(sample.path.name for sample in data.splits["train"]) == names
    assert [problem.file for problem in data.problems if problem.severity == "error"] == [str(tmp_path / "a.png")]
