import numpy as np
import onnx.parser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx import numpy_helper

from tightbox.inference.exports import winograd
from tightbox.inference.exports.onnx_file import start_session
from tightbox.inference.exports.parts import Part, Port
from tightbox.inference.exports.runtimes import require

PART = Part((Port("x", "float32", ("B", 5, "H", "W")),), ("y",))
# Only the first three are plain, and two of those share a weight.
CHAIN = """
<ir_version: 9, opset_import: ["": 19]>
chain (float[B, 5, H, W] x) => (float[B, 6, rows, columns] y) {
    a = Conv <strides = [1, 1], pads = [1, 1, 1, 1], dilations = [1, 1], group = 1> (x, first, bias)
    b = Conv <strides = [1, 1], pads = [1, 1, 1, 1], dilations = [1, 1], group = 1> (a, shared)
    c = Relu (b)
    d = Conv <strides = [1, 1], pads = [1, 1, 1, 1], dilations = [1, 1], group = 1> (c, shared, bias)
    e = Conv <strides = [1, 1], pads = [2, 2, 2, 2], dilations = [2, 2], group = 1> (d, shared)
    f = Conv <strides = [1, 1], pads = [1, 1, 1, 1], dilations = [1, 1], group = 2> (e, grouped)
    y = Conv <strides = [2, 2], pads = [1, 1, 1, 1], dilations = [1, 1], group = 1> (f, shared)
}
"""


def chain():
    model, random = onnx.parser.parse_model(CHAIN), np.random.default_rng(0)
    shapes = {"first": (6, 5, 3, 3), "shared": (6, 6, 3, 3), "grouped": (6, 3, 3, 3), "bias": (6,)}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name))
    return model


@pytest.fixture(scope="module")
def sessions():
    """The plain chain, and then each runtime's with the short cut."""
    core = require("openvino").Core()
    for_onnx, for_openvino = chain(), core.read_model(chain().SerializeToString())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "LEAST_CHANNELS", 1)
        patch.setenv("OMP_NUM_THREADS", "1")
        winograd.use_winograd_in_onnx(for_onnx)
        winograd.use_winograd_in_openvino(for_openvino)
    assert sum(node.op_type == "Conv" for node in for_onnx.graph.node) == 3
    assert sum(node.get_type_name().endswith("Convolution") for node in for_openvino.get_ops()) == 3
    compiled = core.compile_model(for_openvino, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return start_session(chain(), PART), start_session(for_onnx, PART), compiled


@given(st.integers(1, 3), st.integers(1, 18), st.integers(1, 18))
def test_the_short_cut_equals_the_direct_convolution_at_any_size(sessions, images, rows, columns):
    features = np.random.default_rng(0).normal(size=(images, 5, rows, columns)).astype("f")
    expected, *found = (session([features])[0] for session in sessions)
    assert_allclose(found, [expected] * 2, atol=1e-4)


@pytest.mark.parametrize(("channels", "threads"), [(winograd.LEAST_CHANNELS, 1), (1, winograd.MOST_THREADS + 1)])
def test_narrow_layers_and_many_threads_keep_the_direct_convolution(monkeypatch, channels, threads):
    monkeypatch.setattr(winograd, "LEAST_CHANNELS", channels)
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    model = chain()
    winograd.use_winograd_in_onnx(model)
    assert model == chain()
