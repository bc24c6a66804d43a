"""What must hold in every format: the same labels give the same dataset, and bad ones give our own error."""

import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import EXPORTS, NAMES, Picture, contents, images_of, random_pictures, write

from tightbox.datasets import read_dataset
from tightbox.errors import TightboxError

PICTURES = [*random_pictures(2), Picture("empty.jpg", [])]
IMAGES = images_of(PICTURES)
every_format = pytest.mark.parametrize("format", EXPORTS)

SAVINGS = {
    "as written": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte order mark": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "upper-case suffixes": lambda text: text.replace(".jpg", ".JPG"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


@every_format
@pytest.mark.parametrize("saving", SAVINGS)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, format, saving):
    files = {name: SAVINGS[saving](text) for name, text in EXPORTS[format](PICTURES).items()}
    data = read_dataset(write(tmp_path, IMAGES | files))
    assert (data.format, data.names, data.problems) == (format.removesuffix("-csv"), NAMES, [])
    assert contents(data.splits["train"], data.names) == PICTURES
    assert data.splits["train"].sizes.tolist() == [[100, 200]] * 3


@every_format
def test_another_encoding_is_read_or_named(tmp_path, format):
    files = {name: text.replace("utf-8", "utf-16").encode("utf-16") for name, text in EXPORTS[format](PICTURES).items()}
    write(tmp_path, IMAGES | files)
    if format in ("voc", "cvat"):
        assert contents(read_dataset(tmp_path).splits["train"], NAMES) == PICTURES
    else:
        with pytest.raises(TightboxError, match="UTF-8"):
            read_dataset(tmp_path)


@every_format
def test_split_folders_are_matched_by_class_name(tmp_path, format):
    parts = {"Training": PICTURES, "valid": [Picture("000000.jpg", [("猫 dog", 1, 2, 30, 40)])]}
    for folder, pictures in parts.items():
        files = EXPORTS[format](pictures) | images_of(pictures)
        files.pop("data.yaml", None)
        write(tmp_path / folder, files)
    write(tmp_path, {"classes.txt": "\n".join(NAMES)})
    data = read_dataset(tmp_path)
    assert [contents(split, data.names) for split in data.splits.values()] == list(parts.values())
    assert data.splits["val"][0].path == tmp_path / "valid/images/000000.jpg"

    (tmp_path / "valid/images/000000.jpg").unlink()
    assert [(p.kind, p.split) for p in read_dataset(tmp_path).problems] == [("missing image", "val")]


@every_format
def test_images_can_lie_anywhere(tmp_path, format):
    labels = write(tmp_path / "labelled", EXPORTS[format](PICTURES))
    data = read_dataset(labels, images=write(tmp_path / "elsewhere", IMAGES))
    assert (contents(data.splits["train"], data.names), data.problems) == (PICTURES, [])


JUNK = [
    "",
    "-1",
    "1e999",
    "nan",
    "NaN",
    "null",
    "[]",
    "{}",
    '""',
    '"',
    "9" * 30,
    "0",
    ",",
    "\n",
    "\0",
    "<",
    "../",
    "true",
]
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from(JUNK)), min_size=1, max_size=3)


@every_format
@settings(max_examples=80)
@given(edits=EDITS)
def test_mutated_files_give_a_sound_dataset_or_our_error(format, edits):
    files = EXPORTS[format](PICTURES)
    for file, position, junk in edits:
        name = list(files)[file % len(files)]
        tokens = re.findall(r'"[^"]*"|[\w.]+|\W', files[name]) or [""]
        tokens[position % len(tokens)] = junk
        files[name] = "".join(tokens)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(TightboxError):
        data = read_dataset(write(Path(folder), IMAGES | files))
        for split in data.splits.values():
            boxes = split.boxes
            assert np.isfinite(boxes).all() and (boxes >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all()
            assert set(split.labels) <= set(range(len(data.names)))
            assert len(list(split)) == len(split)
