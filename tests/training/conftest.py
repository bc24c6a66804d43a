import pytest
from training.tiny import train

from tightbox.training.drawn_shapes import draw_dataset


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Ten training images, so that batches of four straddle the epochs, and five to validate on."""
    folder = tmp_path_factory.mktemp("shapes")
    draw_dataset(folder, {"train": 10, "val": 5})
    return folder


@pytest.fixture(scope="session")
def learnt(data, tmp_path_factory):
    """A tiny model that finds something, so that comparing scores is not comparing zeros."""
    settings = {"mosaic": 0, "rate": 0.02, "warmup_steps": 5}
    return train(data, tmp_path_factory.mktemp("learnt"), settings, epochs=24, validate=False).model_path
