"""The outcome of an evaluation, and its printed forms."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tightbox.evaluation.operating_point import Thresholds
from tightbox.evaluation.sides import SideErrors

COCO_CAP = 100


@dataclass(frozen=True)
class ClassMetrics:
    """`summary` has AP, AP50, AP75, AP90 and AR in percent; they are NaN for a class without objects."""

    name: str
    category_id: int | str
    objects: int
    summary: dict[str, float]


@dataclass(frozen=True)
class EmptyImages:
    """Of the images without any labelled box."""

    images: int
    false_alarms_per_image: float
    with_false_alarms: float  # in percent of those images


@dataclass(frozen=True, repr=False)
class Metrics:
    """Every figure is in percent. One that has no objects to go by, such as APs without small ones, is NaN."""

    summary: dict[str, float]  # AP, AP50, AP75, AP90, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl
    classes: tuple[ClassMetrics, ...]
    best_threshold: float  # the score, from 0 to 1, that gives the best F1 at IoU 0.5
    precision: float  # these three are at that threshold
    recall: float
    f1: float
    images: int
    max_detections: int  # how many detections of a class were scored in each image
    # `evaluate` gives these three, the last two at `thresholds`. Training's validation spares itself the time.
    thresholds: Thresholds | None = None
    sides: SideErrors | None = None
    empty_images: EmptyImages | None = None

    def __getitem__(self, name: str) -> float:
        return self.summary[name]

    def __repr__(self) -> str:
        return f"<Metrics: {', '.join(f'{key} {self[key]:.1f}' for key in ('AP', 'AP50', 'AP75', 'AP90'))}>"

    def __str__(self) -> str:
        return self.table()

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for NaN."""
        classes = [
            {"name": row.name, "category_id": row.category_id, "objects": row.objects, **row.summary}
            for row in self.classes
        ]
        fields = ("best_threshold", "precision", "recall", "f1", "images", "max_detections")
        details = {"thresholds": self.thresholds, "sides": self.sides, "empty_images": self.empty_images}
        values = self.summary | {name: getattr(self, name) for name in fields} | {"classes": classes} | details
        return msgspec.json.decode(msgspec.json.encode(values))

    def table(self) -> str:
        """The metrics, the table by class, the thresholds and the side errors, as plain text."""
        objects = sum(row.objects for row in self.classes)
        protocol = "standard COCO scoring" if self.max_detections == COCO_CAP else f"COCO's standard is {COCO_CAP}"
        parts = [
            *(self._summary_row(prefix) for prefix in ("AP", "AR")),
            self._class_table(),
            "\n".join(self._threshold_lines()),
            *([_side_table(self.sides)] if self.sides and self.sides.boxes else []),
            f"Images: {self.images}. Objects: {objects}. "
            f"Up to {self.max_detections} detections of a class in an image ({protocol}).",
        ]
        return "\n\n".join(parts)

    def _class_table(self) -> str:
        headers = ["class", "objects", *self.classes[0].summary]
        rows = [[row.name, str(row.objects), *map(_cell, row.summary.values())] for row in self.classes]
        if self.thresholds:
            headers += ["threshold", "precision", "recall"]
            for cells, point in zip(rows, self.thresholds.classes, strict=True):
                cells += [f"{point.threshold:.3f}", _cell(point.precision), _cell(point.recall)]
        return _layout(headers, rows, named_rows=True)

    def _threshold_lines(self) -> Iterator[str]:
        yield (
            f"Best F1 at IoU 0.5 is {self.f1:.1f}, at threshold {self.best_threshold:.3f}: "
            f"precision {self.precision:.1f}, recall {self.recall:.1f}."
        )
        if (chosen := self.thresholds) and (chosen.by_class or chosen.goal != "f1"):
            if chosen.shortfall:
                yield chosen.shortfall
            yield (
                f"At {chosen.description}: "
                f"precision {_cell(chosen.precision)}, recall {_cell(chosen.recall)}, F1 {_cell(chosen.f1)}."
            )
        if (empty := self.empty_images) and empty.images:
            yield (
                f"False alarms per empty image: {empty.false_alarms_per_image:.3g} "
                f"({empty.with_false_alarms:.1f}% of the {empty.images} have one)."
            )
        elif empty:
            yield "False alarms per empty image: the split has no image without objects."

    def _summary_row(self, prefix: str) -> str:
        keys = [key for key in self.summary if key.startswith(prefix)]
        return _layout(keys, [[_cell(self[key]) for key in keys]], named_rows=False)


def _side_table(sides: SideErrors) -> str:
    rows = []
    for name, side in sides.rows.items():
        errors = f"{side.pixels:.2f}", f"{side.percent:.2f}", f"{side.bias_pixels:+z.2f}", f"{side.bias_percent:+z.2f}"
        rows.append([name, *errors, _cell(side.clipped)])
    return (
        _layout(["side", "error px", "error %", "bias px", "bias %", "clips %"], rows, named_rows=True)
        + f"\nMedian error and mean bias (+ is too loose) of the {sides.boxes} boxes that found an object.\n"
        f"A side clips if it cuts in by over 1 px. With a margin of {sides.margin:.1f}%, 95% of the boxes do not."
    )


def _cell(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.1f}"


def _layout(headers: list[str], rows: list[list[str]], named_rows: bool) -> str:
    table = Table(box=None, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if named_rows and place == 0 else "right", min_width=5)
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, a name like [bold] is not markup
    text = io.StringIO()
    Console(file=text, width=200, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip()
