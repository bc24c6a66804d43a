import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.rectangles import NAMES, as_objects, make_model, picture

from tightbox import Detections, TightboxError
from tightbox.inference.tiling import OVERLAP, merge_tiles, tile_windows
from tightbox.inference.views import Window

PAIR = [Window(0, 0, 100, 100), Window(80, 0, 180, 100)]


def detections(*rows):
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), NAMES)


@given(st.integers(1, 900), st.integers(1, 900), st.integers(64, 300))
def test_tiles_cover_the_image_and_overlap(height, width, side):
    windows = tile_windows(height, width, side)
    assert {window.size for window in windows} == {(min(side, height), min(side, width))}
    assert windows[0][:2] == (0, 0) and windows[-1][2:] == (width, height)
    assert (np.diff(sorted({window.left for window in windows})) <= side * (1 - OVERLAP) + 1).all()


@st.composite
def scenes(draw):
    """Rectangles of any size and shape; those of one class keep apart."""
    height, width = draw(st.integers(60, 500)), draw(st.integers(130, 500))
    objects = []
    for _ in range(draw(st.integers(1, 12))):
        left, top = draw(st.integers(0, width - 3)), draw(st.integers(0, height - 3))
        reach = draw(st.sampled_from([10, 40, 500]))
        right = min(width, left + draw(st.integers(3, reach)))
        bottom = min(height, top + draw(st.integers(3, reach)))
        label = draw(st.integers(0, 2))
        gap = 12
        if all(
            other[4] != label or max(left - other[2], other[0] - right, top - other[3], other[1] - bottom) > gap
            for other in objects
        ):
            objects.append((left, top, right, bottom, label))
    return height, width, sorted(objects)


@given(scenes())
def test_every_object_is_found_once_with_its_exact_box(scene):
    height, width, objects = scene
    assert as_objects(make_model(128).predict(picture(height, width, objects), 0, tile=True)) == objects


def test_a_model_trained_on_tiles_tiles_by_itself():
    objects = [(x, y, x + 6, y + 6, 0) for x in range(5, 990, 97) for y in range(5, 690, 101)]
    image, model = picture(700, 1000, objects), make_model(128, smallest=4, tile=128)
    assert as_objects(model.predict(image)) == objects
    assert len(model.predict(image, tile=False)) == 0


def test_a_small_image_keeps_the_scale_of_the_tiles():
    model = make_model(128, tile=256)
    model.predict(picture(64, 100))
    assert model.backend.batches[0][1] == [[32, 50]]


def test_an_object_too_large_for_the_tiles_comes_from_the_whole_image():
    found = merge_tiles([detections(), detections()], PAIR, detections((10, 10, 170, 90, 0.8, 0), (5, 5, 9, 9, 0.9, 0)))
    assert as_objects(found) == [(10, 10, 170, 90, 0)]


def test_the_whole_image_supplies_the_side_that_the_tiles_missed():
    by_tile = [detections((11, 12, 100, 88, 0.9, 0)), detections()]
    found = merge_tiles(by_tile, PAIR, detections((10, 10, 150, 90, 0.7, 0)))
    assert as_objects(found) == [(11, 12, 150, 88, 0)]
    assert found.scores.tolist() == pytest.approx([0.9])


def test_unlikely_boxes_do_not_stretch_a_good_one():
    by_tile = [detections((60, 10, 95, 40, 0.9, 0)), detections((80, 10, 170, 40, 0.05, 0))]
    found = merge_tiles(by_tile, PAIR, detections((55, 5, 99, 45, 0.05, 0)))
    assert as_objects(found) == [(60, 10, 95, 40, 0)]


def test_overlapping_objects_on_a_seam_stay_two():
    both = (84, 10, 94, 40, 0.9, 0), (84, 18, 94, 48, 0.8, 0)
    assert len(merge_tiles([detections(*both), detections(*both)], PAIR, detections())) == 2


def test_a_sliver_taken_for_another_class_is_dropped():
    by_tile = [detections((92, 10, 100, 40, 0.9, 1)), detections((92, 10, 130, 40, 0.8, 0))]
    assert as_objects(merge_tiles(by_tile, PAIR, detections())) == [(92, 10, 130, 40, 0)]


def test_a_senseless_tile_is_refused():
    with pytest.raises(TightboxError, match="too small"):
        make_model().predict(picture(96, 128), tile=2)
