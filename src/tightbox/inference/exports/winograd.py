"""Wide 3x3 convolutions by Winograd's short cut, put into an export's graph as a CPU is about to run it.

The file keeps plain convolutions, which are a quarter of the size and suit a GPU.
"""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.inference.exports.runtimes import require, thread_count
from tightbox.winograd_bases import FROM_FILTER, FROM_INPUT, TO_OUTPUT

LEAST_CHANNELS = 256  # in and out. With fewer, the changes of basis cost what the products save
MOST_THREADS = 4  # some of the copies run on one thread, while a direct convolution gains from all
_DOMAIN = "tightbox"

_CONVOLUTION = """
<ir_version: 9, opset_import: ["": 19]>
Winograd (float[B, C, H, W] features, float[36, C, O] filters, float[N] bias) => (float[B, O, H, W] result)
{{
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    sixteen = Constant <value_int = 16> ()
    any = Constant <value_ints = [-1]> ()
    origin = Constant <value_ints = [0, 0]> ()
    plane = Constant <value_ints = [1, 2]> ()
    tile = Constant <value_ints = [4, 4]> ()
    by_component = Constant <value_ints = [36, -1]> ()
    size = Shape <start = 2> (features)
    inputs = Shape <start = 1, end = 2> (filters)
    outputs = Shape <start = 2> (filters)

    # Whole cells are copied to their places in each 6x6 tile.
    cells = Transpose <perm = [0, 2, 3, 1]> (features)
    margins = Constant <value_ints = [0, 1, 1, 0, 0, 4, 4, 0]> ()
    padded = Pad (cells, margins)
    grid = Shape <end = 3> (padded)
    cell_count = ReduceProd <keepdims = 0> (grid)
    cell_numbers = Range (zero, cell_count, one)
    places = Reshape (cell_numbers, grid)
    corners = Slice (places, origin, size, plane, tile)
    window_start = Constant <value_ints = [0, 0, 0]> ()
    window_end = Constant <value_ints = [1, 6, 6]> ()
    window = Slice (places, window_start, window_end)
    steps = Reshape (window, by_component)
    starts = Reshape (corners, any)
    read = Add (steps, starts)
    input_rows_shape = Concat <axis = 0> (any, inputs)
    input_rows = Reshape (padded, input_rows_shape)
    tiles = Gather (input_rows, read)

    from_input = Constant <value = float[36, 36] {{{from_input}}}> ()
    flat_tiles = Reshape (tiles, by_component)
    flat_components = MatMul (from_input, flat_tiles)
    components_shape = Concat <axis = 0> (by_component, inputs)
    components = Reshape (flat_components, components_shape)
    products = MatMul (components, filters)
    to_output = Constant <value = float[16, 36] {{{to_output}}}> ()
    flat_products = Reshape (products, by_component)
    sums = MatMul (to_output, flat_products)

    # And back, from their places in each 4x4 tile.
    tile_grid = Shape (corners)
    tile_count = ReduceProd <keepdims = 0> (tile_grid)
    sum_count = Mul (tile_count, sixteen)
    sum_numbers = Range (zero, sum_count, one)
    by_place_shape = Concat <axis = 0> (tile, tile_grid)
    by_place = Reshape (sum_numbers, by_place_shape)
    by_tile = Transpose <perm = [2, 3, 0, 4, 1]> (by_place)
    growth = Constant <value_ints = [1, 4, 4]> ()
    covered_shape = Mul (tile_grid, growth)
    covered = Reshape (by_tile, covered_shape)
    written = Slice (covered, origin, size, plane)
    output_rows_shape = Concat <axis = 0> (any, outputs)
    output_rows = Reshape (sums, output_rows_shape)
    unbiased = Gather (output_rows, written)
    biased = Add (unbiased, bias)
    result = Transpose <perm = [0, 3, 1, 2]> (biased)
}}
"""
_NO_BIAS = np.zeros(1, np.float32)


def use_winograd_in_onnx(model: Any) -> None:
    """Have the model's wide convolutions call a function, which ONNX Runtime inlines."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer if _pays(tensor.dims)}
    convs = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in weights]
    if not (convs := [conv for conv in convs if _is_plain_in_onnx(conv)]):
        return
    onnx, piece = require("onnx"), _convolution()
    arrays = {f"{_DOMAIN}/no_bias": _NO_BIAS}
    for conv in convs:
        features, weight, bias = [*conv.input, f"{_DOMAIN}/no_bias"][:3]
        if (filters := f"{_DOMAIN}/{weight}") not in arrays:  # the levels of a pyramid share theirs
            arrays[filters] = _filters(onnx.numpy_helper.to_array(weights[weight]))
        conv.domain, conv.op_type, conv.input[:] = _DOMAIN, piece.graph.name, (features, filters, bias)
        del conv.attribute[:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    model.opset_import.add(domain=_DOMAIN, version=1)
    inputs, outputs = ([port.name for port in ports] for ports in (piece.graph.input, piece.graph.output))
    model.functions.append(
        onnx.helper.make_function(_DOMAIN, piece.graph.name, inputs, outputs, piece.graph.node, piece.opset_import)
    )


def use_winograd_in_openvino(model: Any) -> None:
    """Splice a copy of the same function in for each wide convolution. The bias is a node of its own here."""
    convs = [node for node in model.get_ops() if node.get_type_name() == "Convolution" and _suits_in_openvino(node)]
    if not convs:
        return
    openvino, filters = require("openvino"), {}
    piece = openvino.Core().read_model(_convolution().SerializeToString())
    for conv in convs:
        weight = conv.input_value(1).get_node()
        if weight.get_name() not in filters:
            filters[weight.get_name()] = openvino.opset13.constant(_filters(weight.data)).output(0)
        given = conv.input_value(0), filters[weight.get_name()], openvino.opset13.constant(_NO_BIAS).output(0)
        copy = piece.clone()
        for parameter, source in zip(copy.inputs, given, strict=True):
            for reader in parameter.get_target_inputs():
                reader.replace_source_output(source)
        conv.output(0).replace(copy.get_result().input_value(0))
    model.validate_nodes_and_infer_types()


def _pays(weight_shape: Sequence[int]) -> bool:
    is_wide = tuple(weight_shape[2:]) == (3, 3) and min(weight_shape[:2]) >= LEAST_CHANNELS
    return is_wide and (thread_count() or os.cpu_count() or 1) <= MOST_THREADS


def _is_plain_in_onnx(conv: Any) -> bool:
    settings = {setting.name: list(setting.ints) or [setting.i] for setting in conv.attribute}
    return all(set(settings.get(name, ())) == {1} for name in ("strides", "pads", "dilations", "group"))


def _suits_in_openvino(conv: Any) -> bool:
    weight, settings = conv.input_value(1).get_node(), conv.get_attributes()
    is_plain = all(set(settings[name]) == {1} for name in ("strides", "pads_begin", "pads_end", "dilations"))
    return is_plain and weight.get_type_name() == "Constant" and _pays(weight.data.shape)


def _filters(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """From [outputs, inputs, 3, 3] to [36, inputs, outputs]."""
    basis = np.kron(FROM_FILTER, FROM_FILTER).astype(np.float32)
    return (basis @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(-1, *weight.shape[1::-1])


@cache
def _convolution() -> Any:
    from_input, to_output = (", ".join(map(str, np.kron(basis, basis).flat)) for basis in (FROM_INPUT, TO_OUTPUT))
    return require("onnx.parser").parse_model(_CONVOLUTION.format(from_input=from_input, to_output=to_output))
