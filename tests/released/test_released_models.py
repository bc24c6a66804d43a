"""Each JSON file here holds what a release saved for one model, less its weights, and what that release predicted."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tightbox


def made_up(name, shape):
    random = np.random.RandomState(zlib.crc32(name.encode()))  # its stream never changes
    if name.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    if len(shape) > 1:
        return (random.standard_normal(shape) * np.prod(shape[1:]) ** -0.5).astype(np.float32)
    is_scale = name.endswith(("weight", "running_var"))
    return (random.uniform(-0.2, 0.2, shape) + is_scale).astype(np.float32)


def predict(saved, folder):
    path = folder / "model.safetensors"
    save_file({name: made_up(name, shape) for name, shape in saved["tensors"].items()}, path, saved["metadata"])
    image = np.kron(made_up("image", (6, 8, 3)) * 250 + 128, np.ones((16, 16, 1))).clip(0, 255).astype(np.uint8)
    found = tightbox.load(path, device="cpu").predict(image, 0.0)
    return np.column_stack([found.boxes, found.scores * 100, found.labels])


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("*.json")), ids=lambda file: file.stem)
def test_a_released_model_opens_and_predicts_as_it_did(file, tmp_path):
    saved = json.loads(file.read_bytes())
    rows = predict(saved, tmp_path)
    assert len(saved["detections"]) == 10
    assert all(np.abs(rows - expected).max(1).min() < 0.05 for expected in saved["detections"])
