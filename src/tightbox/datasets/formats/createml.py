"""Apple's Create ML JSON, in which x and y are a box's centre."""

from msgspec import Struct

from tightbox.datasets import layout
from tightbox.datasets.draft import Draft
from tightbox.datasets.parsing import LabelError, read_json
from tightbox.datasets.shapes import rectangle_extent


class _Coordinates(Struct, gc=False):
    x: float
    y: float
    width: float
    height: float


class _Annotation(Struct, gc=False):
    label: str | int
    coordinates: _Coordinates


class _Image(Struct, gc=False):
    """Apple's documentation has one spelling of each key, and labelling tools the other."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[_Annotation] | None = None
    annotation: list[_Annotation] | None = None


def read(draft: Draft, files: list[str]) -> None:
    for path in files:
        with draft.collecting_errors():
            _read_file(draft, path)


def _read_file(draft: Draft, path: str) -> None:
    tree, items = draft.tree, read_json(path, list[_Image])
    split = tree.split_of_file(path)
    for number, item in enumerate(items, 1):
        name, annotations = item.image or item.imagefilename, item.annotations or item.annotation
        if not name or item.annotations is item.annotation is None:
            raise LabelError(path, f'entry {number} needs an "image" and its "annotations".')
        if len(items) == 1 and layout.stem_of(name) == layout.stem_of(path):  # labelImg writes a file for each image
            image = draft.add_image(tree.locate_own(path, name), path, tree.split_of_folder(path))
        else:
            image = draft.add_image(tree.locate(name, path), path, split)
        for annotation in annotations or []:
            box = annotation.coordinates
            draft.add_box(image, str(annotation.label), rectangle_extent(box.x, box.y, box.width, box.height))
