import json

import numpy as np
import pytest
from inference.rectangles import make_spec
from safetensors.numpy import save

import tightbox
from tightbox import TightboxError, model_file

WEIGHTS = {"weight": np.zeros(64, np.float32)}
SPEC = make_spec(names=("é", "猫", "c"), tile=512)
MODEL = save(WEIGHTS, model_file.encode_spec(SPEC))


def test_a_runs_folder_gives_back_its_spec(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(MODEL)
    assert model_file.read_spec(model_file.locate(tmp_path)) == SPEC


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.safetensors", MODEL[:-10], "cut short"),
        ("a.safetensors", MODEL[:40], "cut short"),
        ("a.safetensors", b"", "cut short"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.safetensors", save(WEIGHTS), "not a tightbox model"),
        ("a.safetensors", save(WEIGHTS, {"tightbox": json.dumps({"format_version": 99})}), "Upgrade"),
        ("a.safetensors", save(WEIGHTS, {"tightbox": "{}"}), "can't read"),
        ("a.pth", b"PK\x03\x04" + bytes(60), "tightbox import"),
        ("a.jpg", b"\xff\xd8\xff" + bytes(60), "not a model file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TightboxError, match=f"{name}.*{cause}"):
        tightbox.load(tmp_path / name)


def test_bundled_models_go_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "WEIGHTS_FOLDER", tmp_path)
    (tmp_path / "tight-s.safetensors").write_bytes(MODEL)
    assert model_file.locate() == model_file.locate("tight-s") == tmp_path / "tight-s.safetensors"
    for source, cause in [("tight-n", "no bundled weights"), ("tight-z", "no model at"), (tmp_path, "holds no")]:
        with pytest.raises(TightboxError, match=cause):
            model_file.locate(source)
