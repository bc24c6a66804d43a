"""Models and runs that are small enough to train in a test."""

import json
import sys

import narrow_models
import numpy as np
import torch
from safetensors.torch import load_file

import tightbox
from tightbox.training.batches import collate
from tightbox.training.drawn_shapes import SHAPES, draw_scene
from tightbox.training.sources import Picture

SETTINGS = {"width": 16, "side_width": 8, "training_boxes": 4, "candidates": 32, "max_detections": 20}
TINY = {"backbone": "test_resnet", "start": "nothing", "size": 64, "batch": 4, "device": "cpu"}
NARROW = {"backbone": "test_resnet", "trim": 0, "width": 32, "samples": 32, "proposals": 64, "tower_convs": 1}


def train(data, out, settings=None, **options):
    return tightbox.train(data, out, settings=SETTINGS | (settings or {}), **(TINY | options))


def arguments(data, out, *more):
    """The same as `train`, for the command line."""
    options = [f"--{'from' if name == 'start' else name}={value}" for name, value in TINY.items()]
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    return ["train", str(data), "--out", str(out), *options, *settings, *map(str, more)]


def command(data, out, *more):
    return [sys.executable, "-m", "tightbox", *arguments(data, out, *more)]


def same_weights(one, other):
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def at_step(step, action):
    """A callback that acts once, at the first record from `step` on."""
    pending = [action]
    return lambda record: pending.pop()() if pending and record["step"] >= step else None


def narrow_spec(name):
    return narrow_models.narrow_spec(name, names=SHAPES, narrow=NARROW)


def drawn_batch(seeds, empty=()):
    """A 128x96 scene for each seed, without its objects if the seed is in `empty`."""
    pictures = []
    for seed in seeds:
        image, objects = draw_scene(np.random.default_rng(seed))
        objects = [] if seed in empty else objects
        boxes = np.array([[x, y, x + w, y + h] for _, (x, y, w, h) in objects], np.float32).reshape(-1, 4) / 2
        labels = np.array([label for label, _ in objects], np.int64)
        pictures.append(Picture(np.asarray(image.reduce(2)), boxes, labels, np.zeros(len(labels), bool)))
    return collate(pictures, list(seeds), 32)
