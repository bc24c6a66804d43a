from pathlib import Path

import pytest
from huggingface_hub import constants

from tightbox import TightboxError
from tightbox.model_file import locate

COMMITS = {"main": "a" * 40, "v2": "b" * 40}
FILES = ("model.safetensors", "small/model.safetensors", "small/m.xml", "small/m.bin", "lone.xml")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """huggingface_hub, offline, with one repository in its cache."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for revision, commit in COMMITS.items():
        contents = {f"snapshots/{commit}/{file}": f"{revision} {file}" for file in FILES}
        for name, content in (contents | {f"refs/{revision}": commit}).items():
            path = tmp_path / "models--user--cards" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)


@pytest.mark.parametrize(
    ("address", "content"),
    [
        ("hf://user/cards", "main model.safetensors"),
        ("hf://user/cards/", "main model.safetensors"),
        (Path("hf://user/cards@v2"), "v2 model.safetensors"),
        ("hf://user/cards/small", "main small/model.safetensors"),
        ("hf://user/cards@v2/small/m.xml", "v2 small/m.xml"),
    ],
)
def test_an_address_names_a_file_at_a_revision(address, content):
    assert locate(address).read_text() == content


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://cards", "hf://user/repo"),
        ("hf://user/cards/m.onnx@v2", "hf://user/repo"),
        ("hf://user/two words", "Could not fetch"),
        ("hf://user/other", "not in the cache"),
        ("hf://user/cards/lone.xml", "lone.bin"),
    ],
)
def test_a_wrong_address_is_explained(address, cause):
    with pytest.raises(TightboxError, match=cause):
        locate(address)
