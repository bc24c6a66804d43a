import pytest

import tightbox
from tightbox.architectures import architecture_for
from tightbox.evaluation import evaluate_model
from tightbox.model_file import BUNDLED_NAMES, locate, read_spec


@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_bundled_weights_are_small_and_of_the_model_that_they_start(name):
    assert locate(name).stat().st_size <= 8_000_000
    assert read_spec(locate(name)).architecture == architecture_for(name)


@pytest.mark.parametrize(("name", "least"), [("tight-n", 28), ("tight-s", 35)])
def test_bundled_weights_still_mean_what_they_did(shared, name, least):
    voc = tightbox.read_dataset(shared / "data" / "voc", splits=["val"])
    assert evaluate_model(tightbox.load(name), voc, voc.splits["val"][:100])["AP"] >= least
