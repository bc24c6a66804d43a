"""What every reader fills in: images and boxes as the label files give them, before any is measured or mended."""

import math
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tightbox.datasets.dataset import Problem
from tightbox.datasets.parsing import MAX_CLASSES, MAX_NAME_LENGTH, LabelError
from tightbox.datasets.shapes import Box
from tightbox.datasets.tree import Tree

MAX_SIDE = 10**7
MAX_FRACTION = 1.5  # a fraction of the image may overshoot a little; more than this is pixels
UNNAMED_CLASS = "object"


class Entry(Struct, gc=False):
    """One image as one label file describes it."""

    path: str
    found: bool
    source: str  # the label file
    split: str | None
    height: int = 0  # as declared; 0 where it is not
    width: int = 0
    id: int | str | None = None
    fractions: bool = False  # its boxes are fractions of its size


@dataclass
class Rows:
    """All boxes as columns."""

    owners: NDArray[np.int64]  # positions in `Draft.entries`
    labels: NDArray[np.int64]  # positions in `Draft.classes`
    boxes: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    areas: NDArray[np.float64]  # NaN where the file gives none
    ids: NDArray[np.int64]  # -1 where the file gives none

    def __getitem__(self, rows: NDArray[Any]) -> "Rows":
        return Rows(*(column[rows] for column in vars(self).values()))


@dataclass
class Draft:
    tree: Tree
    voc_origin: int = 0
    entries: list[Entry] = field(default_factory=list)
    classes: list[tuple[str, int | None]] = field(default_factory=list)  # name, and the user's id
    problems: list[Problem] = field(default_factory=list)
    placeholders: set[int] = field(default_factory=set)  # classes that are dropped if they have no box
    scored_as_written: bool = False
    _labels: dict[str, int] = field(default_factory=dict)
    _blocks: list[Rows] = field(default_factory=list)
    _single_rows: "array[float]" = field(default_factory=lambda: array("d"))

    def add_image(
        self,
        place: tuple[str, bool],
        source: str,
        split: str | None,
        size: tuple[float, float] = (0, 0),
        id: int | str | None = None,
        fractions: bool = False,
    ) -> int:
        """Add what `Tree.locate` gave, with its declared (height, width), and return its position."""
        path, found = place
        if len(path) > MAX_NAME_LENGTH or "\0" in path:
            raise LabelError(source, f"the image name {path[-60:]!r} is not a file name, or is too long for one.")
        height, width = (round(size[0]), round(size[1])) if 0 < size[0] < MAX_SIDE > size[1] > 0 else (0, 0)
        self.entries.append(Entry(path, found, source, split, height, width, id, fractions))
        return len(self.entries) - 1

    def add_class(self, name: str, source: str, category_id: int | None = None) -> int:
        if len(self.classes) >= MAX_CLASSES:
            raise LabelError(source, f"has more than the limit of {MAX_CLASSES:,} classes.")
        if not 0 < len(name := clean_name(name)) <= MAX_NAME_LENGTH or "\0" in name:
            raise LabelError(source, f"a class name is empty, not text, or longer than {MAX_NAME_LENGTH} characters.")
        self.classes.append((name, category_id))
        return len(self.classes) - 1

    def add_box(self, image: int, label: int | str, box: Box, crowd: bool = False) -> None:
        """`label` is what `add_class` gave, or a name in the formats that have no list of classes."""
        if isinstance(label, str):
            if label not in self._labels:
                name = clean_name(label)
                if name not in self._labels:
                    self._labels[name] = self.add_class(name, self.entries[image].source)
                self._labels[label] = self._labels[name]
            label = self._labels[label]
        self._single_rows.extend((image, label, crowd, *box))

    def add_rows(self, rows: Rows) -> None:
        self._blocks.append(rows)

    def take_rows(self) -> Rows:
        """Hand over every box, ordered by image."""
        table = np.frombuffer(self._single_rows).reshape(-1, 7)
        owners, labels = table[:, 0].astype(np.int64), table[:, 1].astype(np.int64)
        unknown = np.full(len(table), math.nan), np.full(len(table), -1)
        blocks = self._blocks or [Rows(owners, labels, table[:, 3:], table[:, 2] != 0, *unknown)]
        self._blocks, self._single_rows = [], array("d")
        columns = zip(*(vars(block).values() for block in blocks), strict=True)
        rows = blocks[0] if len(blocks) == 1 else Rows(*map(np.concatenate, columns))
        return rows[np.argsort(rows.owners, kind="stable")]

    def notice(self, kind: str, file: str, message: str, split: str | None = None) -> None:
        self.problems.append(Problem("notice", kind, file, message, split))

    def leave_out_shape(self, image: int, shape: str) -> None:
        entry = self.entries[image]
        self.notice("shape without a box", entry.source, f"a {shape} on {entry.path} was left out", entry.split)

    @contextmanager
    def collecting_errors(self) -> Iterator[None]:
        """Carry on after a bad file or row, so that one run can list them all."""
        try:
            yield
        except LabelError as error:
            self.problems.append(Problem("error", "unreadable labels", error.file, error.cause))


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())
