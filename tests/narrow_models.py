"""The papers' models, small enough to train in seconds, and a few drawn images for them."""

import torch
from known_answers import as_targets

from tightbox.architectures import apply_settings, architecture_for, options_of
from tightbox.models.build import build
from tightbox.spec import ModelSpec, Preprocessing

NARROW = {
    "backbone": "test_resnet",
    "trim": 0,
    "width": 16,
    "tower_convs": 1,
    "proposals": 24,
    "samples": 16,
    "bvr.keys": 4,
    "bvr.heads": 2,
    "bvr.attention_width": 8,
    "bvr.geometry_width": 8,
    "bvr.map_size": 16,
    "bvr.shared_convs": 1,
    "bvr.point_convs": 1,
    "bvr.point_regions": 6,
}
BOXES = [[[6.0, 10, 42, 44]], [[22.0, 20, 60, 58]], []]
LABELS = [[0], [1], []]


def narrow_spec(name, settings=None, names=("red", "green"), narrow=NARROW):
    architecture = architecture_for(name)
    known = {option.key for option in options_of(architecture)}
    narrow = {key: value for key, value in narrow.items() if key in known}
    (architecture,) = apply_settings(settings or {}, *apply_settings(narrow, architecture))
    ids = tuple(range(len(names)))
    return ModelSpec(
        name=name, architecture=architecture, names=names, category_ids=ids, preprocessing=Preprocessing(long_side=64)
    )


def narrow_network(name, settings=None, names=("red", "green")):
    """In evaluation mode, which changes nothing but keeps BatchNorm's statistics, as the papers do."""
    torch.manual_seed(0)
    return build(narrow_spec(name, settings, names)).eval()


def drawn_batch(rows=slice(None)):
    """A red box, a green box and an empty image."""
    images = torch.full((3, 64, 64, 3), 110, dtype=torch.uint8)
    for image, boxes, labels in zip(images, BOXES, LABELS, strict=True):
        for (left, top, right, bottom), label in zip(boxes, labels, strict=True):
            image[int(top) : int(bottom), int(left) : int(right), label] = 255
    targets = as_targets(
        [torch.tensor(boxes).reshape(-1, 4) for boxes in BOXES], [torch.tensor(labels).long() for labels in LABELS]
    )
    return images[rows], torch.full((3, 2), 64)[rows], type(targets)(*(field[rows] for field in targets))
