"""What a run leaves for people to read: a log, its curves and a picture of a batch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from tightbox.drawing import contact_sheet, draw_boxes
from tightbox.training.batches import Batch

LOG, CURVES, BATCH = "metrics.jsonl", "curves.png", "batch.jpg"
PICTURED_IMAGES = 8

Record = dict[str, Any]


def append_record(folder: Path, record: Record) -> None:
    with (folder / LOG).open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")


def draw_curves(folder: Path) -> None:
    records = [json.loads(line) for line in (folder / LOG).read_text(encoding="utf-8").splitlines()]
    groups = [group for group in ("losses", "validation") if any(group in record for record in records)]
    figure = Figure(figsize=(5.5 * len(groups), 4), layout="constrained")
    for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        rows = [record for record in records if group in record]
        for key in rows[0][group]:
            axes.plot([row["epoch"] for row in rows], [row[group][key] for row in rows], marker=".", label=key)
        axes.set(title=group.capitalize(), xlabel="epoch", ylim=(0, 100 if group == "validation" else None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(folder / CURVES)


def draw_batch(folder: Path, batch: Batch, names: Sequence[str]) -> None:
    pictures = []
    for image, boxes, labels, valid, crowd in zip(batch.images[:PICTURED_IMAGES], *batch.targets[:4], strict=False):
        shown = valid | crowd
        captions = [
            "ignored" if ignored else names[label] for label, ignored in zip(labels[shown], crowd[shown], strict=True)
        ]
        pictures.append(draw_boxes(image.numpy(), boxes[shown].numpy(), labels[shown].numpy(), captions))
    Image.fromarray(contact_sheet(pictures)).save(folder / BATCH, quality=90)
