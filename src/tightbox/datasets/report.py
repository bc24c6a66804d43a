"""What `check_dataset` finds, as data and as text."""

import os
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from tightbox.datasets.dataset import Problem, Split
from tightbox.errors import TightboxError

SMALL_SIDE = 8  # one cell of a detector's finest level
_TILE_SHARE = 0.2


class SplitCounts(Struct, frozen=True):
    images: int
    empty_images: int
    boxes: int
    crowd_boxes: int
    most_boxes_in_an_image: int
    classes: dict[str, int]


class BoxSizes(Struct, frozen=True):
    """Box sides, each the square root of an area, once images are scaled to the long side `size`."""

    size: int
    smallest: float
    median: float
    largest: float
    small_share: float  # of boxes under SMALL_SIDE
    shrunk_share: float  # of boxes that are under SMALL_SIDE only because of the scaling
    suggest_tiles: bool


class Report(Struct, frozen=True):
    format: str
    root: str
    names: list[str]
    category_ids: list[int]
    splits: dict[str, SplitCounts]
    box_sizes: BoxSizes | None  # of the first split
    problems: list[Problem]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def notices(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "notice"]

    def as_dict(self) -> dict[str, Any]:
        content = msgspec.structs.asdict(self)
        content["splits"] = {name: msgspec.structs.asdict(counts) for name, counts in self.splits.items()}
        content["box_sizes"] = self.box_sizes and msgspec.structs.asdict(self.box_sizes)
        content["problems"] = [msgspec.structs.asdict(problem) for problem in self.problems]
        return {"errors": len(self.errors), "notices": len(self.notices), **content}

    def as_text(self, limit: int | None = 10) -> str:
        """With at most `limit` problems of each kind."""
        lines = [f"{self.root}: {self.format}, {_plural(len(self.names), 'class', 'classes')}", "", *self._table()]
        if sizes := self.box_sizes:
            lines += [
                "",
                f"Box sides at size {sizes.size}: {sizes.smallest:g} to {sizes.largest:g} px, median {sizes.median:g}; "
                f"{sizes.small_share:.1%} are under {SMALL_SIDE} px",
            ]
        by_kind = defaultdict(list)
        for problem in self.problems:
            by_kind[problem.severity, problem.kind].append(problem)
        for (severity, kind), problems in by_kind.items():
            lines += ["", f"{severity.capitalize()}: {kind} ({len(problems):,})"]
            lines += ["  " + str(problem).replace(self.root + os.sep, "") for problem in problems[:limit]]
            if limit is not None and len(problems) > limit:
                lines.append(f"  ... and {len(problems) - limit:,} more (--all lists them)")
        lines += [
            "",
            f"{_plural(len(self.errors), 'error', 'errors')}, {_plural(len(self.notices), 'notice', 'notices')}",
        ]
        # Names come from label files, and must not be able to steer a terminal.
        return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)

    def __str__(self) -> str:
        return self.as_text()

    def _table(self) -> list[str]:
        totals = ["images", "empty_images", "boxes", "crowd_boxes"]
        rows = [("", list(self.splits))]
        rows += [(key.replace("_", " "), [f"{getattr(s, key):,}" for s in self.splits.values()]) for key in totals]
        rows += [(f"  {n}", [f"{s.classes[n]:,}" for s in self.splits.values()]) for n in dict.fromkeys(self.names)]
        width = min(max(len(title) for title, _ in rows), 40)
        return [title.ljust(width) + "".join(cell.rjust(11) for cell in cells) for title, cells in rows]


def summarise(split: Split, names: list[str]) -> SplitCounts:
    classes = dict.fromkeys(names, 0)
    for name, count in zip(names, np.bincount(split.labels, minlength=len(names)).tolist(), strict=True):
        classes[name] += count
    counts = split.counts
    empty, crowd = int((counts == 0).sum()), int(split.crowd.sum())
    return SplitCounts(len(split), empty, len(split.objects), crowd, int(counts.max(initial=0)), classes)


def measure_boxes(split: Split, size: int) -> BoxSizes | None:
    if size < 1:
        raise TightboxError(f"The size must be at least 1 pixel, not {size}.")
    long_sides = split.sizes.max(1)[split.owners]
    known = ~split.crowd & (long_sides > 1)
    if not known.any():
        return None
    boxes = split.objects.exact_boxes[known]
    own = np.sqrt((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))
    scaled = own * size / long_sides[known]
    small = scaled < SMALL_SIDE
    shrunk = float((small & (own > 1.5 * scaled)).mean())
    smallest, median, largest = np.quantile(scaled, [0, 0.5, 1]).round(1).tolist()
    return BoxSizes(size, smallest, median, largest, float(small.mean()), shrunk, shrunk >= _TILE_SHARE)


def _plural(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
