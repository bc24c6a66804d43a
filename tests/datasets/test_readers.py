"""What is particular to each format."""

import json
import math

import pytest
from label_files import contents, jpeg, kinds, label_studio_result, voc_xml, write

from tightbox.datasets import read_dataset
from tightbox.errors import TightboxError

IMAGE = jpeg()


@pytest.fixture
def read(tmp_path):
    return lambda files, **options: read_dataset(write(tmp_path, {"a.jpg": IMAGE} | files), **options)


def objects(data):
    return contents(next(iter(data.splits.values())), data.names)[0].objects


def coco_file(annotations, categories=((1, "cat"),), image_id=7):
    return {
        "images": [{"id": image_id, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [dict(zip(("id", "name", "supercategory"), row, strict=False)) for row in categories],
        "annotations": [{"image_id": image_id, "category_id": 1, "bbox": [1, 2, 3, 4]} | a for a in annotations],
    }


def test_coco_keeps_the_users_ids_and_drops_a_dummy_class(read):
    categories = [(0, "cat", "none"), (9, "dog", "cat"), (1, "cat", "cat"), (4, "unseen", "cat")]
    data = read({"x.json": coco_file([{"id": 0, "category_id": 9, "iscrowd": 1}, {"id": 5, "area": 7}], categories)})
    sample = data.splits["train"][0]
    assert (data.names, data.category_ids, sample.id) == (["cat", "unseen", "dog"], [1, 4, 9], 7)
    found = sample.objects
    assert [column.tolist() for column in (found.labels, found.crowd, found.areas, found.ids)] == [
        [2, 0],
        [True, False],
        [12, 7],
        [0, 5],
    ]


def test_coco_splits_with_other_ids_are_matched_by_name(read):
    val = coco_file([{}, {"category_id": 2}], [(1, "dog"), (2, "cat")])
    data = read({"train.json": coco_file([{}]), "val.json": val, "captions_val.json": coco_file([{"bbox": 1}])})
    assert (data.names, data.category_ids) == (["cat", "dog"], [1, 2])
    assert data.splits["val"].labels.tolist() == [1, 0]


def test_coco_is_mended_for_training_and_left_as_written_for_scoring(read):
    boxes = [[1, 2, 3, 4], [1, 2, 3, 4], [190, 90, 20, 20], [5, 5, 0, 9]]
    split = read({"x.json": coco_file([{"bbox": box} for box in boxes])}).splits["train"]
    assert split.boxes.tolist() == [[1, 2, 4, 6], [190, 90, 200, 100]]
    assert split.subset([0]).truth.boxes.tolist() == [[1, 2, 4, 6], [1, 2, 4, 6], [190, 90, 210, 110], [5, 5, 5, 14]]


def test_coco_from_home_made_scripts(read):
    rows = [{"bbox": [], "segmentation": [[5, 6, 9, 6, 7, 20]]}, {"bbox": ["1", "2", "3", "4"], "area": None}]
    content = coco_file([*rows, {"image_id": 8}], image_id="7")
    content["annotations"][1]["image_id"] = 7
    data = read({"x.json": content})
    assert (objects(data), kinds(data)) == ([("cat", 5, 6, 9, 20), ("cat", 1, 2, 4, 6)], ["box without an image"])


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ([{"category_id": 3}], "category_id 3"),
        ([{"category_id": "cat"}], r'annotations\[0\].category_id is not a whole number. Number the "categories"'),
        ([{"bbox": [1, 2, 3]}], "3 numbers"),
        ([{"bbox": [0.1, 0.2, 0.3, 0.4]}], "fractions"),
        ([{"bbox": [100 + x, 60, 190, 95]} for x in range(5)], "x1, y1, x2, y2"),
        ([{"area": math.nan}], "line .*NaN"),
    ],
)
def test_coco_that_would_be_misread_is_refused(read, annotations, cause):
    with pytest.raises(TightboxError, match=f"x.json: .*{cause}"):
        read({"x.json": coco_file(annotations)})


@pytest.mark.parametrize(
    "row",
    [
        "0 0.5 0.5 0.2 0.4",
        "0 0,5 0,5 0,2 0,4",
        "0,0.5,0.5,0.2,0.4",
        "0, 0.5, 0.5, 0.2, 0.4",
        "0;0,5;0,5;0,2;0,4",
        "0.0\t5e-1\t.5\t0.2\t0.4 # checked",
        "0 0.4 0.3 0.6 0.5 0.5 0.7",
    ],
)
def test_yolo_rows(read, row):
    data = read({"a.txt": f"{row}\n1 0.1 0.1 0.2 0.2", "classes.txt": "no\nyes"})
    assert objects(data) == [("no", 80, 30, 120, 70), ("yes", 0, 0, 40, 20)]


def test_yolo_overshoot_is_clipped_and_counted(read):
    data = read({"a.txt": "0 0.5 0.5 1.002 0.5", "classes.txt": "cat", "b.jpg": IMAGE})
    assert (objects(data), kinds(data)) == ([("cat", 0, 25, 200, 75)], ["clipped box", "no label file"])
    assert data.splits["train"].counts.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 100 50 20 20", "pixels"),
        ("0 .5 .5 .2 .2 .9", "confidence"),
        ("1 .5 .5 .2 .2", "from 0 to 0"),
        ("cat .5 .5 .2 .2", "class number"),
    ],
)
def test_yolo_rows_that_would_be_misread_are_refused(read, row, cause):
    with pytest.raises(TightboxError, match=f"a.txt: line 2 .*{cause}"):
        read({"a.txt": f"0 .5 .5 .1 .1\n{row}", "classes.txt": "cat"})


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images",
        "train: C:\\Users\\me\\set\\train\\images\nval: C:\\Users\\me\\set\\valid\\images",
        "path: /content/gone\ntrain: Train/Images\nval: val/images\ntest:",
        "train: [train]\nvalidation: list.txt",
        "",
    ],
)
@pytest.mark.parametrize("names", ["[no, '007']", "{1: 007, 0: no}"])
def test_yolo_configurations(tmp_path, paths, names):
    files = {"data.yaml": f"{paths}\nnames: {names}", "list.txt": "/old/home/valid/images/a.jpg"}
    for label, split in enumerate(["train", "valid"]):
        files |= {f"{split}/images/a.jpg": IMAGE, f"{split}/labels/a.txt": f"{label} .5 .5 .2 .4"}
    write(tmp_path, {"train/images/neighbour.jpg": IMAGE})
    data = read_dataset(write(tmp_path / "set", files))
    assert (data.names, data.category_ids, data.problems) == (["no", "007"], [0, 1], [])
    assert {name: split.labels.tolist() for name, split in data.splits.items()} == {"train": [0], "val": [1]}


def test_yolo_does_not_search_a_folder_above_the_dataset(tmp_path):
    files = {"data.yaml": f"train: {tmp_path}\nnames: [cat]", "a.jpg": IMAGE, "a.txt": "0 .5 .5 .2 .4"}
    with pytest.raises(TightboxError, match="train is"):
        read_dataset(write(tmp_path / "set", files))


def test_one_yolo_split_takes_its_names_from_above(tmp_path):
    write(tmp_path, {"data.yaml": "names: [cat]", "valid/images/a.jpg": IMAGE, "valid/labels/a.txt": "0 .5 .5 .2 .4"})
    data = read_dataset(tmp_path / "valid")
    assert (list(data.splits), data.names) == (["val"], ["cat"])


def test_yolo_pose_rows_give_their_box(read):
    data = read({"a.txt": "0 .5 .5 .2 .4 .1 .1 .9 .9", "data.yaml": "train: .\nnames: [cat]\nkpt_shape: [2, 2]"})
    assert objects(data) == [("cat", 80, 30, 120, 70)]


def test_voc_quirks(read):
    part = "<difficult>1</difficult><part><name>head</name><bndbox><xmin>0</xmin></bndbox></part>"
    data = read({"a.xml": voc_xml([("cat", 1.25, "2,5", 30, 40)], (0, 0), "b.jpg", part), "b.jpg": IMAGE})
    assert contents(data.splits["train"], data.names) == [("a.jpg", [("cat", 1.25, 2.5, 30, 40)])]
    assert data.splits["train"].crowd.tolist() == [True]
    assert objects(read({}, voc_origin=1)) == [("cat", 0.25, 1.5, 30, 40)]


def test_voc_does_not_borrow_another_files_image(read):
    files = {name: voc_xml([("cat", 1, 2, 3, 4)], filename="a.jpg") for name in ("a.xml", "gone.xml")}
    assert kinds(read(files)) == ["missing image"]


def test_voc_lists_divide_the_images(tmp_path):
    files = {f"Annotations/{stem}.xml": voc_xml([("cat", 1, 2, 3, 4)]) for stem in "abcd"}
    files |= {f"{folder}/{stem}.jpg": IMAGE for stem in "abcd" for folder in ("JPEGImages", "SegmentationClass")}
    lists = {"trainval": "b\na", "val": "a", "test": "c", "cat_train": "d  1"}
    data = read_dataset(write(tmp_path, files | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()}))
    paths = {name: [str(s.path.relative_to(tmp_path)) for s in split] for name, split in data.splits.items()}
    assert paths == {"train": ["JPEGImages/b.jpg"], "val": ["JPEGImages/a.jpg"], "test": ["JPEGImages/c.jpg"]}
    assert "image in no split" in kinds(data)


@pytest.mark.parametrize(
    "text",
    [
        "filename;class;xmin;ymin;xmax;ymax\na.jpg;cat;10,5;20;30,125;40",
        "Labels of May\n\nY_Max\tX Max\tY_MIN\tXmin (px)\tLabel\tImage\n40\t30.125\t20\t10.5\tcat\ta.jpg\n\t\t\t\t\t",
        "sep=;\nfile;species;x1;y1;x2;y2\nC:\\photos\\A.JPG;cat;10.5;20;30.125;40",
        "a.jpg,10.5,20,30.125,40,cat",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,10.5,20,19.625,20,a.jpg",
        "filename,class,xmin,ymin,xmax,ymax,width,height\na.jpg,cat,10.5,20,30.125,40,19.625,20",
        'ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/01,"0,0525",0.150625,0.2,0.4',
    ],
)
def test_csv_spellings(read, text):
    data = read({"x.csv": text, "class-descriptions.csv": "/m/01,cat"})
    assert (data.names, data.splits["train"].boxes.tolist()) == (["cat"], [[10.5, 20, 30.125, 40]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,10,5,20,30,40", "line 2 has 7 cells"),
        ('filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,10,20,"1,030",40', "line 2 has '1,030'"),
        ("filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,10,,30,40", "line 2 has ''"),
        ("filename;class;xmin;ymin;xmax;ymax\na.jpg;cat;1 2;20;30;40", "line 2 has '1 2'"),
        ("filename,class,x,y,width,height\na.jpg,cat,10,20,30,40", "no xmin column"),
        ("filename,class,width,height,xmin,ymin,xmx,ymax\na.jpg,cat,200,100,10,20,30,40", "no xmax column"),
        ("filename,class,width,height,xmin,ymin,xend,yend\na.jpg,cat,200,100,10,20,30,40", "no xmax column"),
        ("filename,kind,who,xmin,ymin,xmax,ymax\na.jpg,cat,me,10,20,30,40", "which of kind, who"),
    ],
)
def test_ambiguous_csv_is_refused(read, text, cause):
    with pytest.raises(TightboxError, match=cause):
        read({"x.csv": text})


def test_csv_thousands_that_cannot_be_mistaken(read):
    data = read({"x.csv": "image;class;x1;y1;x2;y2\nbig.jpg;cat;1 010;1.020,5;1,030.5;2 040,25"})
    assert objects(data) == [("cat", 1010, 1020.5, 1030.5, 2040.25)]


def test_cvat_shapes(read):
    shapes = """<box label="a" xtl="40" ytl="45" xbr="80" ybr="55" rotation="90"/>
        <polygon label="b" points="1,2;9,3;4,8"/><ellipse label="c" cx="50" cy="50" rx="20" ry="5" rotation="90"/>
        <mask label="d" rle="1, 2" left="3" top="4" width="5" height="6"/><points label="e" points="1,1"/>"""
    data = read({"x.xml": f'<annotations><image name="a.jpg" subset="Validation">{shapes}</image></annotations>'})
    assert objects(data) == [("a", 55, 30, 65, 70), ("b", 1, 2, 9, 8), ("c", 45, 30, 55, 70), ("d", 3, 4, 8, 10)]
    assert (list(data.splits), kinds(data)) == (["val"], ["shape without a box"])


def test_cvat_tracks(read):
    boxes = "".join(f'<box frame="{f}" outside="{f - 3}" xtl="1" ytl="2" xbr="3" ybr="4"/>' for f in (3, 4))
    files = {"x.xml": f'<annotations><track label="car">{boxes}</track></annotations>'}
    data = read(files | {"images/frame_000003.PNG": IMAGE})
    assert contents(data.splits["train"], data.names) == [("frame_000003.PNG", [("car", 1, 2, 3, 4)])]


def test_label_studio_shapes(read):
    results = [
        label_studio_result("rectanglelabels", x=50, y=10, width=20, height=10, rotation=90, rectanglelabels=["a"]),
        label_studio_result("polygonlabels", points=[[1, 2], [9, 3], [4, 8]], polygonlabels=["b"]),
        label_studio_result("ellipselabels", x=50, y=50, radiusX=10, radiusY=5, ellipselabels=["c"]),
        label_studio_result("rectangle", x=0, y=0, width=5, height=5) | {"id": "one"},
        label_studio_result("labels", x=0, y=0, width=5, height=5, labels=["d"]) | {"id": "one"},
        label_studio_result("keypointlabels", x=1, y=1, width=0.3, keypointlabels=["e"]),
    ]
    annotations = [{"result": results, "ground_truth": True}, {"result": results[:1], "updated_at": "2030"}]
    tasks = [
        {"id": 1, "data": {"image": "/data/local-files/?d=shots%2Fa.jpg"}, "annotations": annotations},
        {"id": 2, "data": {"image": "b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    data = read({"x.json": tasks})
    assert objects(data) == [("a", 90, 10, 100, 50), ("b", 2, 2, 18, 8), ("c", 80, 45, 120, 55), ("d", 0, 0, 10, 5)]
    assert kinds(data) == ["labelled twice", "shape without a box", "unlabelled image"]


def test_label_studio_minimal_export(read):
    box = {"x": 10, "y": 10, "width": 5, "height": 5, "rectanglelabels": ["a"], "original_width": 200}
    data = read({"x.json": [{"image": "https://example.org/a.jpg?key=1", "id": 4, "label": [box]}]})
    assert objects(data) == [("a", 20, 10, 30, 15)]


def test_labelme_shapes(read):
    shapes = [
        {"label": "a", "points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"label": "b", "points": [[1, 2], [9, 3], [4, 8]], "group_id": 1},
        {"label": "b", "points": [[20, 2], [29, 3], [24, 9]], "group_id": 1},
        {"label": "c", "points": [[1, 1]], "shape_type": "point"},
    ]
    data = read({"labels/other.json": {"shapes": shapes, "imagePath": "..\\a.jpg"}})
    assert (objects(data), kinds(data)) == ([("a", 45, 45, 55, 55), ("b", 1, 2, 29, 9)], ["shape without a box"])


def test_via_project(read):
    shapes = [
        {"name": "circle", "cx": 50, "cy": 50, "r": 5},
        {"name": "ellipse", "cx": 50, "cy": 50, "rx": 20, "ry": 5, "theta": math.pi / 2},
        {"name": "polygon", "all_points_x": [1, 9, 4], "all_points_y": [2, 3, 8]},
    ]
    attributes = {"name": "Tom", "type": {"cat": True, "dog": False}}
    regions = {str(n): {"shape_attributes": shape, "region_attributes": attributes} for n, shape in enumerate(shapes)}
    data = read(
        {"x.json": {"_via_settings": {}, "_via_img_metadata": {"a": {"filename": "a.jpg", "regions": regions}}}}
    )
    assert objects(data) == [("cat", 45, 45, 55, 55), ("cat", 45, 30, 55, 70), ("cat", 1, 2, 9, 8)]


def test_createml_as_apple_documents_it(read):
    box = {"label": "cat", "coordinates": {"x": 50, "y": 40, "width": 20, "height": 10}}
    assert objects(read({"a.json": [{"imagefilename": "a.jpg", "annotation": [box]}]})) == [("cat", 40, 35, 60, 45)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY a "b">]><annotation>&a;</annotation>', "entities"),
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY a "b">]><annotation/>'.encode("utf-16"), "entities"),
        ("a.xml", "<annotation>" + "<a>" * 5000 + "</a>" * 5000 + "</annotation>", "nested"),
        ("x.json", json.dumps(coco_file([]))[:-1] + ',"x":' + "[" * 10**5 + "]" * 10**5 + "}", "nested"),
        ("data.yaml", "names: !!python/name:os.getcwd", "tags are refused"),
        ("data.yaml", "names: " + "[" * 100 + "]" * 100, "nested"),
        ("data.yaml", "names: [a]\n#" + "x" * 5 * 2**20, "limit"),
        ("a.xml", voc_xml([("x" * 2000, 1, 2, 3, 4)]), "longer than"),
    ],
    ids=range(8),
)
def test_limits(read, name, text, cause):
    with pytest.raises(TightboxError, match=f"{name}: .*{cause}"):
        read({name: text, "a.txt": ""})
