"""One reader for each format. Each adds what its label files say to a `Draft`."""

from collections.abc import Callable

from tightbox.datasets.draft import Draft
from tightbox.datasets.formats import coco, table, voc, yolo

# In order of preference, for a folder that holds several.
FORMATS: dict[str, Callable[[Draft, list[str]], None]] = {
    "coco": coco.read,
    "yolo": yolo.read,
    "voc": voc.read,
    "csv": table.read,
}
