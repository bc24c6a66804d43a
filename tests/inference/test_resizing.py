import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tightbox.inference.resizing import fitted_size, resize
from tightbox.spec import Preprocessing


@pytest.mark.parametrize(
    ("size", "expected"),
    [((480, 640), (800, 1067)), ((640, 427), (1199, 800)), ((300, 1000), (400, 1333)), ((1, 9000), (1, 1333))],
)
def test_fitted_size_obeys_both_sides(size, expected):
    assert fitted_size(*size, Preprocessing(long_side=1333, short_side=800)) == expected


def test_without_antialiasing_it_is_plain_bilinear():
    image = np.random.default_rng(0).integers(0, 256, (301, 407, 3), np.uint8)
    assert np.array_equal(resize(image, (40, 54), antialias=False), cv2.resize(image, (54, 40)))


@given(st.integers(100, 1500), st.integers(40, 200), st.floats(0.1, 0.4), st.floats(0.6, 0.9))
def test_edges_land_where_the_ratio_puts_them(width, new_width, start, end):
    left, right = int(start * width), int(end * width)
    image = np.zeros((width, width, 3), np.uint8)
    image[:, left:right] = 255
    row = resize(image, (new_width, new_width))[0, :, 0] / 255
    middle = new_width // 2
    edges = middle - row[:middle].sum(), middle + row[middle:].sum()
    assert edges == pytest.approx((left * new_width / width, right * new_width / width), abs=0.26)


def test_a_thin_line_survives_any_shrinking():
    for column in range(500, 520):
        image = np.zeros((1000, 1000, 3), np.uint8)
        image[:, column] = 255
        assert resize(image, (90, 90)).max() >= 10
