"""One reader for each format. Each adds what its label files say to a `Draft`."""

from collections.abc import Callable

from tightbox.datasets.draft import Draft
from tightbox.datasets.formats import coco, createml, cvat, label_studio, labelme, table, via, voc, yolo

# In order of preference, for a folder that holds several.
FORMATS: dict[str, Callable[[Draft, list[str]], None]] = {
    "coco": coco.read,
    "yolo": yolo.read,
    "voc": voc.read,
    "cvat": cvat.read,
    "label-studio": label_studio.read,
    "labelme": labelme.read,
    "via": via.read,
    "createml": createml.read,
    "csv": table.read,
}
