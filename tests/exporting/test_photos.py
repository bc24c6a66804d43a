import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.rectangles import make_spec
from msgspec.structs import replace

from tightbox.exporting.photos import WHOLE, for_photos
from tightbox.inference.exports.onnx_file import cut, start_session
from tightbox.inference.exports.parts import Part
from tightbox.inference.resizing import fitted_size
from tightbox.inference.views import View, Window
from tightbox.spec import Preprocessing


@pytest.mark.parametrize(
    "preprocessing", [Preprocessing(long_side=64), Preprocessing(long_side=133, short_side=80, antialias=False)]
)
@settings(max_examples=25)
@given(st.integers(1, 700), st.integers(1, 700))
def test_the_graph_makes_the_canvas_that_tightbox_does(preprocessing, height, width):
    part = Part(WHOLE.inputs[:1], ("canvases", "sizes"))
    model = for_photos(onnx.ModelProto(), replace(make_spec(), preprocessing=preprocessing))
    photo = cv2.blur(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), (3, 3))
    (canvas,), (size,) = start_session(cut(model, part), part)([photo[None]])

    assert tuple(size) == fitted_size(height, width, preprocessing)
    expected = View(Window(0, 0, width, height), tuple(size.tolist())).render(photo, preprocessing)
    assert canvas.shape == expected.shape and np.abs(canvas.astype(int) - expected).max() <= 2
