"""A dataset's labels as groups of boxes to tighten, and the way back into its files."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tightbox.datasets import Dataset
from tightbox.datasets.checking import log_notices
from tightbox.datasets.converting import check_losses, write_converted
from tightbox.datasets.copying import DatasetCopy, yolo_has_keypoints
from tightbox.datasets.draft import Draft, Entry
from tightbox.datasets.editing import CocoFile, LabelFile, VocFile, YoloFile, changed
from tightbox.datasets.formats.coco import plain_id
from tightbox.datasets.parsing import read_bytes
from tightbox.datasets.writing import write_file
from tightbox.images import read_header
from tightbox.refining.tightening import Frame, Group, Outcome, rows_by_owner, with_outcomes

logger = logging.getLogger(__name__)

# These tell of what reading leaves out, but a file that is rewritten keeps it.
_KEPT = ("duplicate box", "empty box", "invalid box", "box outside the image", "box without an image", "labelled twice")


class EditedLabels:
    """COCO, YOLO or VOC, whose files are written again with other numbers for their boxes."""

    def __init__(self, draft: Draft, dataset: Dataset, splits: Collection[str]) -> None:
        self._draft, self._dataset = draft, dataset
        self._open = self._opener()
        self._sizes = {
            p: size for s in dataset.splits.values() for p, size in zip(s.paths, s.sizes.tolist(), strict=True)
        }
        self._notices = {(problem.kind, problem.file) for problem in dataset.problems}
        log_notices(
            problem for problem in dataset.problems if problem.severity == "notice" and problem.kind not in _KEPT
        )
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in draft.entries:
            # A YOLO image without a label file has the configuration for its source.
            has_file = dataset.format != "yolo" or (
                entry.source.lower().endswith(".txt") and entry.source != draft.tree.main_file
            )
            if entry.split and has_file:
                self._entries[entry.source].append(entry)
        self.groups: list[Group] = []
        self.left_alone = 0
        for source, entries in self._entries.items():
            if chosen := [entry for entry in entries if entry.split in splits]:
                file = self._open(source)
                self.groups += self._groups_of(source, file, chosen)
                self.left_alone += file.left_alone

    def _opener(self) -> Callable[[str], LabelFile]:
        if self._dataset.format == "yolo":
            names = dict(zip(self._dataset.category_ids, self._dataset.names, strict=True))
            return partial(YoloFile, names=names, has_keypoints=yolo_has_keypoints(self._draft.tree))
        return CocoFile if self._dataset.format == "coco" else partial(VocFile, origin=self._draft.voc_origin)

    def _groups_of(self, source: str, file: LabelFile, entries: list[Entry]) -> Iterator[Group]:
        owners = [0] * len(file.boxes)
        if isinstance(file, CocoFile):
            # As in reading, an id may be quoted in one list and not in the other.
            exact = {entry.id: place for place, entry in enumerate(entries)}
            loose = {plain_id(id, from_text=True): place for id, place in exact.items() if id is not None}
            owners = [exact.get(id, loose.get(plain_id(id, from_text=True), -1)) for id in file.image_ids]
        for owner, rows in rows_by_owner(owners).items():
            entry, names = entries[owner], [file.names[row] for row in rows]
            yield Group(entry.path, source, rows, file.boxes[rows], names, self._frame(entry, file.decimals))

    def _frame(self, entry: Entry, decimals: int) -> Frame:
        """As reading has settled it."""
        height, width = self._sizes[entry.path]
        if entry.fractions:
            return Frame(decimals, (width, height))
        if ("labelled unrotated", entry.path) in self._notices:
            return Frame(decimals, turn=read_header(entry.path))
        if ("resized image", entry.path) in self._notices and entry.width:
            return Frame(decimals, (width / entry.width, height / entry.height))
        return Frame(decimals)

    def write(self, outcomes: Sequence[Outcome], out: Path, with_images: bool) -> Path:
        copy = DatasetCopy(self._dataset, self._draft.tree, self._entries, out)
        copy.copy_all_but_labels(with_images)
        by_source = defaultdict(list)
        for outcome in outcomes:
            by_source[outcome.group.source].append(outcome)
        for source in self._entries:
            if any(changed(outcome.group.boxes, outcome.written) for outcome in by_source[source]):
                file = self._open(source)
                content = file.content(with_outcomes(file.boxes, by_source[source]))
            else:
                content = read_bytes(source)
            write_file(copy.place_of(source), content)
        return out


class ConvertedLabels:
    """A format that tightbox does not write, which becomes COCO."""

    def __init__(self, dataset: Dataset, splits: Collection[str]) -> None:
        check_losses(dataset, "coco")
        self._dataset = dataset
        self.groups: list[Group] = []
        self.left_alone = sum(int(dataset.splits[name].crowd.sum()) for name in splits)
        for name in splits:
            split, paths = dataset.splits[name], dataset.splits[name].paths
            for image, rows in rows_by_owner(np.where(split.crowd, -1, split.owners).tolist()).items():
                names = [dataset.names[label] for label in split.labels[rows].tolist()]
                boxes = split.objects.exact_boxes[rows]
                self.groups.append(Group(paths[image], name, rows, boxes, names, Frame(CocoFile.decimals)))
        logger.warning(
            "The %s labels are written as COCO, with boxes, classes and crowd marks only. Other columns, attributes "
            "and outlines are not copied; to keep those, export the labels from your tool as COCO and refine that.",
            dataset.format,
        )

    def write(self, outcomes: Sequence[Outcome], out: Path, with_images: bool) -> Path:
        splits = {}
        for name, split in self._dataset.splits.items():
            boxes = with_outcomes(split.objects.exact_boxes, [o for o in outcomes if o.group.source == name])
            objects = replace(split.objects, exact_boxes=boxes, areas=(boxes[:, 2:] - boxes[:, :2]).prod(1))
            splits[name] = replace(split, objects=objects)
        write_converted(replace(self._dataset, splits=splits), "coco", out, with_images)
        return out
