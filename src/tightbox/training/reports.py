"""What a run leaves for people and trackers to read: a log, its curves and a picture of a batch."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from tightbox.drawing import contact_sheet, draw_boxes
from tightbox.training.batches import Batch
from tightbox.training.folder import RunFolder

logger = logging.getLogger(__name__)

PICTURED_IMAGES = 8
GROUPS = ("losses", "validation")

Record = dict[str, Any]


class Journal:
    """Passes each record on. The run does not depend on these files, so failing to write them does not stop it."""

    def __init__(
        self, folder: RunFolder, records: list[Record], tensorboard: bool, callback: Callable[[Record], object] | None
    ) -> None:
        self.folder, self.records, self.callback = folder, records, callback
        self.has_complained = False
        self.board = None
        self._write("w", records)  # drops what was logged after the checkpoint
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            resumed_at = records[-1]["step"] + 1 if records else 0
            self.board = SummaryWriter(folder.tensorboard, purge_step=resumed_at, flush_secs=10)

    def add(self, record: Record) -> None:
        self._write("a", [record])
        if self.board:
            with self._optional():
                for group in GROUPS:
                    for name, value in record.get(group, {}).items():
                        self.board.add_scalar(f"{group}/{name}", value, record["step"])
                self.board.add_scalar("rate", record["rate"], record["step"])
        if self.callback:
            self.callback(json.loads(json.dumps(record)))

    def picture(self, batch: Batch, names: Sequence[str]) -> None:
        with self._optional():
            draw_batch(self.folder.batch_picture, batch, names)

    def close(self) -> None:
        if self.has_complained:
            self._write("w", self.records)
        with self._optional():
            if self.board:
                self.board.close()
            if self.records:
                draw_curves(self.folder.curves, self.records)

    def _write(self, mode: str, records: list[Record]) -> None:
        with self._optional(), self.folder.log.open(mode, encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self.has_complained:
                logger.warning("Could not write a log or a picture in %s: %s.", self.folder.path, error.strerror)
            self.has_complained = True


def draw_curves(path: Path, records: list[Record]) -> None:
    from matplotlib.figure import Figure  # half a second that a timed run can spend on training

    groups = [group for group in GROUPS if any(group in record for record in records)]
    figure = Figure(figsize=(5.5 * len(groups), 4), layout="constrained")
    for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        rows = [record for record in records if group in record]
        for key in rows[0][group]:
            axes.plot([row["epoch"] for row in rows], [row[group][key] for row in rows], marker=".", label=key)
        axes.set(title=group.capitalize(), xlabel="epoch", ylim=(0, 100 if group == "validation" else None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)


def draw_batch(path: Path, batch: Batch, names: Sequence[str]) -> None:
    pictures = []
    for image, boxes, labels, valid, crowd in zip(batch.images[:PICTURED_IMAGES], *batch.targets[:4], strict=False):
        shown = valid | crowd
        captions = [
            "ignored" if ignored else names[label] for label, ignored in zip(labels[shown], crowd[shown], strict=True)
        ]
        pictures.append(draw_boxes(image.numpy(), boxes[shown].numpy(), labels[shown].numpy(), captions))
    Image.fromarray(contact_sheet(pictures)).save(path, quality=90)
