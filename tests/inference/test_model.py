import itertools

import numpy as np
import pytest
from inference.rectangles import as_objects, make_model, picture, save_picture
from PIL import Image

from tightbox import TightboxError
from tightbox.architectures import TightArchitecture

OBJECTS = [(8, 16, 40, 48, 0), (64, 8, 120, 32, 1), (72, 56, 96, 88, 2)]


@pytest.mark.parametrize("size", [32, 64, 128, 256])
def test_boxes_come_back_in_the_images_pixels(size):
    assert as_objects(make_model(size).predict(picture(96, 128, OBJECTS), threshold=0)) == OBJECTS


def test_each_axis_is_scaled_back_by_its_own_ratio():
    found = make_model(64).predict(picture(101, 333, [(0, 0, 333, 101, 0)]))
    assert found.boxes.tolist() == [[0, 0, 333, 101]]


def test_path_pil_image_and_array_agree(tmp_path):
    path = save_picture(tmp_path / "a.png", OBJECTS)
    sources = [path, str(path), Image.open(path), picture(96, 128, OBJECTS)]
    model = make_model()
    for found in [*model.predict(sources), *map(model.predict, sources)]:
        assert as_objects(found) == OBJECTS[:2]
    assert model.predict([]) == []


def test_the_threshold_is_the_models_unless_given():
    model, image = make_model(), picture(96, 128, OBJECTS)
    assert [len(model.predict(image, threshold)) for threshold in (None, 0, 0.7, 1)] == [2, 3, 1, 0]
    with pytest.raises(TightboxError, match="from 0 to 1"):
        model.predict(image, threshold=25)


@pytest.mark.parametrize("options", [{}, {"tile": 64}, {"tta": True}, {"tile": 64, "tta": True}])
def test_an_empty_image_gives_empty_arrays(options):
    found = make_model(64).predict(picture(96, 128), **options)
    assert (found.boxes.shape, found.scores.shape, found.labels.shape) == ((0, 4), (0,), (0,))
    assert (found.boxes.dtype, found.scores.dtype, found.labels.dtype) == (np.float32, np.float32, np.int64)


def test_a_canvas_does_not_depend_on_its_batch_and_order_is_kept():
    shapes = [(96, 128), (128, 50), (90, 128)] * 30
    images = [picture(*shape, [(0, 0, 10, 1 + place % 40, 0)]) for place, shape in enumerate(shapes)]
    model = make_model()
    assert [found.boxes[0, 3] for found in model.predict(images)] == [1 + place % 40 for place in range(90)]
    canvases = {(tuple(size), shape[1:3]) for shape, sizes in model.backend.batches for size in sizes}
    assert canvases == {((96, 128), (96, 128)), ((128, 50), (128, 64)), ((90, 128), (96, 128))}
    assert len(model.backend.batches) < 20


def test_a_stream_reads_only_a_little_ahead():
    counter = itertools.count()
    # The first image has a shape of its own, so its batch never fills.
    endless = (picture(96 if number else 20, 128) for number in counter)
    assert next(make_model().stream(endless)).height == 20
    assert next(counter) < 50


def test_an_unreadable_file_stops_predict_but_not_a_stream(tmp_path):
    good, bad = save_picture(tmp_path / "good.png", OBJECTS), tmp_path / "bad.png"
    bad.write_text("not a picture")
    outcomes = list(make_model().stream([good, bad, good]))
    assert [len(outcome.detections) for outcome in outcomes] == [2, 0, 2]
    assert "bad.png" in str(outcomes[1].error)
    with pytest.raises(TightboxError, match=r"bad\.png"):
        make_model().predict([good, bad])


def test_a_full_cap_is_not_silent(caplog):
    model = make_model(architecture=TightArchitecture(max_detections=2))
    model.predict(picture(96, 128, OBJECTS[:1]))
    assert not caplog.text
    model.predict([picture(96, 128, OBJECTS)] * 2)
    assert caplog.text.count("limit of 2 boxes") == 1


def test_detections_slice_iterate_and_describe_themselves():
    found = make_model().predict(picture(96, 128, OBJECTS), 0)
    assert found[found.scores > 0.5].class_names == ["red", "green"]
    assert [one.class_names for one in found] == [["red"], ["green"], ["blue"]]
    assert repr(found[0]) == "<Detections: 1 red>"
    assert len(found[[]]) == 0
