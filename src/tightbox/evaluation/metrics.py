"""The outcome of an evaluation, and its printed forms."""

import io
import math
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

COCO_CAP = 100


@dataclass(frozen=True)
class ClassMetrics:
    """`summary` has AP, AP50, AP75, AP90 and AR in percent; they are NaN for a class without objects."""

    name: str
    category_id: int | str
    objects: int
    summary: dict[str, float]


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

    def __getitem__(self, name: str) -> float:
        return self.summary[name]

    def __repr__(self) -> str:
        return f"<Metrics: {', '.join(f'{key} {self[key]:.1f}' for key in ('AP', 'AP50', 'AP75', 'AP90'))}>"

    def __str__(self) -> str:
        return self.table()

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for NaN."""
        classes = [
            {"name": row.name, "category_id": row.category_id, "objects": row.objects, **_without_nan(row.summary)}
            for row in self.classes
        ]
        fields = ("best_threshold", "precision", "recall", "f1", "images", "max_detections")
        return {**_without_nan(self.summary), **{name: getattr(self, name) for name in fields}, "classes": classes}

    def table(self) -> str:
        """The metrics, the table by class and the best threshold, as plain text."""
        objects = sum(row.objects for row in self.classes)
        protocol = "standard COCO scoring" if self.max_detections == COCO_CAP else f"COCO's standard is {COCO_CAP}"
        by_class = [[row.name, str(row.objects), *map(_cell, row.summary.values())] for row in self.classes]
        parts = [
            *(self._summary_row(prefix) for prefix in ("AP", "AR")),
            _layout(["class", "objects", *self.classes[0].summary], by_class, named_rows=True),
            f"Best F1 at IoU 0.5 is {self.f1:.1f}, at threshold {self.best_threshold:.3f}: "
            f"precision {self.precision:.1f}, recall {self.recall:.1f}.\n"
            f"Images: {self.images}. Objects: {objects}. "
            f"Up to {self.max_detections} detections of a class in an image ({protocol}).",
        ]
        return "\n\n".join(parts)

    def _summary_row(self, prefix: str) -> str:
        keys = [key for key in self.summary if key.startswith(prefix)]
        return _layout(keys, [[_cell(self[key]) for key in keys]], named_rows=False)


def _without_nan(summary: dict[str, float]) -> dict[str, float | None]:
    return {key: None if math.isnan(value) else value for key, value in summary.items()}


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
