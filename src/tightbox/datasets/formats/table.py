"""CSV with a row for each box: corner columns under their usual names, or Open Images."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

from tightbox.datasets import layout
from tightbox.datasets.draft import MAX_FRACTION, UNNAMED_CLASS, Draft
from tightbox.datasets.parsing import LabelError, is_true, read_text
from tightbox.datasets.shapes import Box, points_extent
from tightbox.images import is_image_name

NO_HEADER = "has no header with the columns filename, class, xmin, ymin, xmax and ymax."

_SIDES = ("left", "top", "right", "bottom")
_MORE_CORNERS = ("x3", "y3", "x4", "y4")  # of a rotated rectangle
_FROM_ZERO = {f"{axis}{number}": f"{axis}{number + 1}" for axis in "xy" for number in range(4)}
_BLANK = re.compile(r"(?:\s|na|nan|n/a|null|none)*", re.IGNORECASE)  # as R, pandas and databases write an empty cell
_COLUMNS = {  # in order of preference, in lower case and without punctuation
    "image": "filename imagename imagepath imagefile filepath imgname imgpath image file path img frame imageid",
    "class": "classname class labelname label categoryname category name classes labels classid categoryid type",
    "left": "xmin x1 left xtl minx bboxxmin bboxx1 bboxleft bboxx",
    "top": "ymin y1 top ytl miny bboxymin bboxy1 bboxtop bboxy",
    "right": "xmax x2 right xbr maxx bboxxmax bboxx2 bboxright",
    "bottom": "ymax y2 bottom ybr maxy bboxymax bboxy2 bboxbottom",
    **{name: name for name in _MORE_CORNERS},
    "box width": "bboxwidth bboxw boxwidth",
    "box height": "bboxheight bboxh boxheight",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "crowd": "iscrowd isgroupof difficult crowd",
    "split": "split subset set",
    "other": "id index unnamed0 score confidence source",
}
_AS_BOX_SIZE = {"w": "bboxw", "width": "bboxw", "h": "bboxh", "height": "bboxh"}
_KNOWN = {*_AS_BOX_SIZE, *_FROM_ZERO, *" ".join(_COLUMNS.values()).split()}
_WITHOUT_HEADER = ["image", "xmin", "ymin", "xmax", "ymax", "class"]  # as keras-retinanet and Roboflow write it
_TITLE_ROWS = 30
_CLEARLY_GROUPED = re.compile(r"-?\d{1,3}(?P<separator>\s|\.(?=\d+,)|,(?=\d+\.))\d{3}([.,]\d+)?")  # 1 030 or 1.030,5
_GROUPED = re.compile(r"-?[1-9]\d?[.,]\d{3}")  # as thousands, 100,000 and more would be no pixel position


def looks_like_labels(text: str) -> bool:
    """Loosely, so that a table with a column missing is refused by name and not passed over."""
    return _find_header(text) is not None


def read(draft: Draft, files: list[str]) -> None:
    scored = [path for path in files if len(files) > 1 and _has_scores(path)]
    for path in files:
        if path in scored and len(scored) < len(files):
            draft.notice("file passed over", path, "has a score column, so was taken for a model's predictions")
            continue
        with draft.collecting_errors():
            _read_file(draft, path)


def _has_scores(path: str) -> bool:
    found = _find_header(read_text(path))
    return found is not None and "score" in map(_normal, found[2])


def numbered_rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with its line number."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, row
    except csv.Error as error:
        raise LabelError(path, f"line {reader.line_num} is not valid CSV ({error}). Check its quotes.") from error


def _normal(cell: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", cell.lower())


def _match_columns(header: list[str]) -> dict[str, int]:
    cells = [_normal(cell) for cell in header]
    if "x0" in cells:
        cells = [_FROM_ZERO.get(cell, cell) for cell in cells]
    # Width and height are the image's, unless no other columns could say where the box ends.
    ends = " ".join(_COLUMNS[role] for role in ("right", "bottom", "box width", "box height")).split()
    if not {*cells} & {*ends} and sum(cell not in _KNOWN for cell in cells) < 2:
        cells = [_AS_BOX_SIZE.get(cell, cell) for cell in cells]
    matches = {role: [cells.index(name) for name in names.split() if name in cells] for role, names in _COLUMNS.items()}
    return {role: found[0] for role, found in matches.items() if found}


def _find_header(text: str) -> tuple[str, int, list[str]] | None:
    """The delimiter, the header's line number (0 if there is none) and the header."""
    for number, line in enumerate(islice(io.StringIO(text[:65_536], newline=None), _TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = _match_columns(cells)
            has_position = "image" in columns and {"x", "y"} <= set(map(_normal, cells))
            if sum(side in columns for side in _SIDES) >= 2 or has_position:
                return delimiter, number, cells
            is_box = len(cells) == 6 and all(re.fullmatch(r"[\d.]+", cell) for cell in cells[1:5])
            if is_box and is_image_name(cells[0]) and not re.fullmatch(r"[\d.]*", cells[5].strip()):
                return delimiter, 0, _WITHOUT_HEADER
    return None


def _settle_columns(draft: Draft, path: str, header: list[str]) -> dict[str, int]:
    columns = _match_columns(header)
    has_sizes = "box width" in columns and "box height" in columns and "right" not in columns
    if "image" not in columns and "name" in (cells := [_normal(cell) for cell in header]):
        columns = _match_columns(["image" if cell == "name" else cell for cell in cells])
    for role in ("image", "left", "top") if has_sizes else ("image", *_SIDES):
        if role not in columns:
            raise LabelError(
                path,
                f"has no {_COLUMNS[role].split()[0]} column among {', '.join(header)}. It needs filename, class, "
                "xmin, ymin, xmax and ymax.",
            )
    cells = [_normal(cell) for cell in header]
    if repeated := [header[column] for role, column in columns.items() if cells[column] in cells[column + 1 :]]:
        raise LabelError(path, f"has two columns called {repeated[0]}. Remove one.")
    if "class" not in columns:
        spare = [column for column, cell in enumerate(cells) if header[column].strip() and cell not in _KNOWN]
        if len(spare) > 1:
            options = ", ".join(header[column] for column in spare)
            raise LabelError(path, f"does not say which of {options} is the class. Rename that column to class.")
        if spare:
            columns["class"] = spare[0]
        outcome = f"{header[spare[0]]} was taken for it" if spare else f"every box is an {UNNAMED_CLASS!r}"
        draft.notice("no class column", path, f"has no class column, so {outcome}")
    return columns


@dataclass
class _Numbers:
    """Reads one file's numbers. 1,234 may be a fraction or a thousand; the other numbers of the file must decide."""

    path: str
    marks: str  # those that could group thousands
    decimal: set[str] = field(default_factory=set)
    doubtful: dict[str, tuple[int, str]] = field(default_factory=dict)

    def parse(self, cell: str, line: int) -> float:
        text = cell
        if not cell.isdecimal() and ("," in cell or "." in self.marks or not cell.isascii() or " " in cell):
            text = cell.strip().replace("\u2212", "-")
            if grouped := _CLEARLY_GROUPED.fullmatch(text):
                text = text.replace(grouped["separator"], "")
            mark = "," if text.rfind(",") > text.rfind(".") else "."
            if _GROUPED.fullmatch(text) and mark in self.marks:
                self.doubtful.setdefault(mark, (line, cell))
            elif mark in text:
                self.decimal.add(mark)
            text = text.replace(",", ".")
        try:
            return float(text)
        except ValueError:
            raise LabelError(self.path, f"line {line} has {cell[:60]!r} where a number is needed.") from None

    def refuse_doubts(self) -> None:
        for mark, (line, cell) in self.doubtful.items():
            if mark not in self.decimal:
                cause = f"line {line} has {cell!r}, which could be a fraction or thousands"
                raise LabelError(self.path, f"{cause}. Save the numbers without thousands separators.")


def _read_file(draft: Draft, path: str) -> None:
    text = read_text(path)
    if (found := _find_header(text)) is None:
        raise LabelError(path, NO_HEADER)
    delimiter, header_line, header = found
    is_open_images = {"imageid", "labelname"} <= set(map(_normal, header))
    numbers = _Numbers(path, "," if delimiter == "," else ",.")
    names = _open_images_names(draft) if is_open_images else {}
    table = _Table(draft, path, _settle_columns(draft, path, header), numbers, names)
    for line, row in numbered_rows(path, text, delimiter):
        is_comment = row[0].startswith("#") and not is_image_name(row[0]) and not "".join(row[1:]).strip()
        if line > header_line and row != header and not is_comment:
            table.add_row(line, row if len(row) == len(header) else _fit_row(path, line, row, len(header)))
    if table.largest <= MAX_FRACTION and (table.has_fractions or is_open_images):
        for image in table.images.values():
            draft.entries[image].fractions = True
    elif is_open_images:
        raise LabelError(path, f"has the coordinate {table.largest:g}, but Open Images needs fractions of the image.")
    else:
        numbers.refuse_doubts()


class _Table:
    """Adds one file's rows to a draft."""

    def __init__(
        self, draft: Draft, path: str, columns: dict[str, int], numbers: _Numbers, names: dict[str, str]
    ) -> None:
        self.images: dict[tuple[str, str], int] = {}
        self.largest, self.has_fractions = 0.0, False
        self._draft, self._path, self._columns, self._parse, self._names = draft, path, columns, numbers.parse, names
        self._split = draft.tree.split_of_file(path)
        self._has_corners = "right" in columns and "bottom" in columns
        corners = _SIDES + _MORE_CORNERS if {*_MORE_CORNERS} <= {*columns} else _SIDES
        roles = corners if self._has_corners else ("left", "top", "box width", "box height")
        self._sides = itemgetter(*(columns[role] for role in roles))
        self._by_path: dict[tuple[str, str | None], int] = {}

    def add_row(self, line: int, row: list[str]) -> None:
        columns, cells = self._columns, self._sides(row)
        box = None if _BLANK.fullmatch("".join(cells)) else self._box(line, cells)  # None: an image without objects
        key = row[columns["image"]], row[columns["split"]] if "split" in columns else ""
        if key not in self.images:
            self.images[key] = self._add_image(line, {role: row[at].strip() for role, at in columns.items()}, box)
        if box:
            if not (name := row[columns["class"]].strip() if "class" in columns else UNNAMED_CLASS):
                raise LabelError(self._path, f"line {line} has a box but no class.")
            crowd = "crowd" in columns and is_true(row[columns["crowd"]])
            self._draft.add_box(self.images[key], self._names.get(name, name), box, crowd)

    def _box(self, line: int, cells: tuple[str, ...]) -> Box:
        values = [self._parse(cell, line) for cell in cells]
        left, top, right, bottom = values if len(values) == 4 else points_extent(values[::2], values[1::2])
        self.largest = max(self.largest, left, top, right, bottom)
        self.has_fractions |= bool(left % 1 or top % 1 or right % 1 or bottom % 1)
        return (left, top, right, bottom) if self._has_corners else (left, top, left + right, top + bottom)

    def _add_image(self, line: int, cells: dict[str, str], box: Box | None) -> int:
        if not cells["image"] or "\n" in cells["image"]:
            raise LabelError(self._path, f"line {line} names no image.")
        split = self._split
        if cells.get("split") and (split := layout.split_called(cells["split"])) is None:
            raise LabelError(self._path, f"line {line} has the split {cells['split']!r}. Use train, val or test.")
        height, width = (self._parse(cells.get(side) or "0", line) for side in ("height", "width"))
        if box and box[0] + box[1] > 2 and abs(box[2] - box[0] - width) <= 1 and abs(box[3] - box[1] - height) <= 1:
            height = width = 0  # this table's width and height are the box's, not the image's
        place = self._draft.tree.locate(cells["image"], self._path, split=split)
        if (place[0], split) not in self._by_path:  # rows may spell one image in two ways
            self._by_path[place[0], split] = self._draft.add_image(place, self._path, split, (height, width))
        return self._by_path[place[0], split]


def _fit_row(path: str, line: int, row: list[str], length: int) -> list[str]:
    if "".join(row[length:]).strip():
        cause = f"line {line} has {len(row)} cells under a header of {length}"
        raise LabelError(path, f"{cause}. Put quotes around names and numbers that hold the separator.")
    return (row + [""] * length)[:length]


def _open_images_names(draft: Draft) -> dict[str, str]:
    """Open Images calls classes /m/01g317, and names them in a file of their own."""
    names: dict[str, str] = {}
    for path in draft.tree.files(".csv"):
        if "class-descriptions" in os.path.basename(path) or os.path.basename(path) == "classes.csv":
            rows = numbered_rows(path, read_text(path), ",")
            names |= {row[0]: row[1] for _, row in rows if len(row) > 1 and row[0].startswith("/")}
    return names
