import json

import pytest

import tightbox


def test_the_demo_learns_and_pictures_its_predictions(tmp_path, monkeypatch):
    from tightbox import demonstration

    # By steps, so that a slow machine learns as much as a fast one.
    monkeypatch.setattr(
        demonstration, "train", lambda data, out, size, minutes, device: tightbox.train(data, out, size=size, epochs=1)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tightbox-demo").mkdir()
    run = tightbox.demo()
    folder = tmp_path / "tightbox-demo-2"
    assert run.metrics["AP75"] > 60
    assert len(list((folder / "predictions").iterdir())) == 24
    assert all(image["detections"] for image in json.loads((folder / "predictions.json").read_text()))
    with pytest.raises(tightbox.TightboxError, match="not empty"):
        tightbox.demo(folder)
