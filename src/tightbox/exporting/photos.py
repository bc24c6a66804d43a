"""The ends of an export: photos of any size in, and boxes in their pixels out.

They do in ONNX what `inference.resizing` and `inference.views` do in OpenCV, for programs without tightbox.
"""

import onnx
import onnx.parser

from tightbox.exporting.operators import OPSET
from tightbox.inference.exports.parts import THRESHOLD, Part, Port
from tightbox.model_file import encode_spec
from tightbox.nn.tracing import NEARLY
from tightbox.spec import ModelSpec

WHOLE = Part((Port("images", "uint8", ("batch", "height", "width", 3)), THRESHOLD), ("boxes", "scores", "labels"))
FLOORED_THRESHOLD = THRESHOLD._replace(name="floored_threshold")

_ENDS = """
<ir_version: 9, opset_import: ["": {opset}]>
tightbox (uint8[batch, height, width, 3] images, float threshold)
    => (float[batch, count, 4] boxes, float[batch, count] scores, int64[batch, count] labels)
<
    int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] three = {{3}},
    int64[1] long_side = {{{long_side}}}, int64[1] short_side = {{{short_side}}}, int64[1] multiple = {{{multiple}}},
    int64[{block_count}] blocks = {{{blocks}}}, int64[2] block_axes = {{2, 4}},
    int64[6] block_order = {{0, 1, 3, 2, 3, 4}}, int64[4] xyxy_order = {{1, 0, 1, 0}}, float nothing = {{0}},
    float floor = {{{floor}}}
>
{{
    # The scale is the fraction side / measured, in whole numbers, so that every runtime rounds it alike.
    image_count = Shape <end = 1> (images)
    photo_size = Shape <start = 1, end = 3> (images)
    longest = ReduceMax (photo_size)
    shortest = ReduceMin (photo_size)
    by_long = Mul (long_side, shortest)
    by_short = Mul (short_side, longest)
    long_binds = LessOrEqual (by_long, by_short)
    side = Where (long_binds, long_side, short_side)
    measured = Where (long_binds, longest, shortest)
    stretched = Mul (photo_size, side)
    half = Div (measured, two)
    raised = Add (stretched, half)
    rounded = Div (raised, measured)
    fitted = Max (rounded, one)

    # A bilinear step, and then the mean of each block.
    ratios = Div (photo_size, fitted)
    ratio = ReduceMin (ratios)
    block_fits = LessOrEqual (blocks, ratio)
    fitting_blocks = Where (block_fits, blocks, one)
    block = ReduceMax (fitting_blocks)
    stepped_size = Mul (fitted, block)
    stepped_shape = Concat <axis = 0> (image_count, stepped_size, three)
    pixels = Cast <to = 1> (images)
    stepped = Resize <mode = "linear"> (pixels, "", "", stepped_shape)
    lengths = Concat <axis = 0> (image_count, fitted, block, three)
    blocked_shape = Gather (lengths, block_order)
    blocked = Reshape (stepped, blocked_shape)
    means = ReduceMean <keepdims = 0> (blocked, block_axes)
    levels = Round (means)
    scaled = Cast <to = 2> (levels)

    beyond = Mod (fitted, multiple)
    short_by = Sub (multiple, beyond)
    padding = Mod (short_by, multiple)
    pads = Concat <axis = 0> (zero, zero, zero, zero, zero, padding, zero)
    canvases = Pad (scaled, pads)
    sizes_shape = Concat <axis = 0> (image_count, two)
    sizes = Expand (fitted, sizes_shape)
    floored_threshold = Max (threshold, floor)

    # The network goes here. Its rows come best first.
    reaches = GreaterOrEqual (canvas_scores, threshold)
    passing = Where (reaches, canvas_scores, nothing)
    is_real = Greater (passing, nothing)
    counted = Cast <to = 7> (is_real)
    counts = ReduceSum <keepdims = 0> (counted, one)
    most = ReduceMax (counts)
    scores = Slice (passing, zero, most, one)
    labels = Slice (canvas_labels, zero, most, one)
    kept_boxes = Slice (canvas_boxes, zero, most, one)
    photo_pixels = Cast <to = 1> (photo_size)
    fitted_pixels = Cast <to = 1> (fitted)
    photo_sides = Gather (photo_pixels, xyxy_order)
    fitted_sides = Gather (fitted_pixels, xyxy_order)
    shares = Div (kept_boxes, fitted_sides)
    boxes = Mul (shares, photo_sides)
}}
"""


def for_photos(network: onnx.ModelProto, spec: ModelSpec) -> onnx.ModelProto:
    """The finished export, from a graph on canvases."""
    model = _ends(spec)
    nodes = list(model.graph.node)
    middle = next(place for place, node in enumerate(nodes) if "canvas_scores" in node.input)
    del model.graph.node[middle:]
    model.graph.node.extend([*network.graph.node, *nodes[middle:]])
    model.graph.initializer.extend(network.graph.initializer)
    model.producer_name = "tightbox"
    onnx.helper.set_model_props(model, encode_spec(spec))
    return model


def _ends(spec: ModelSpec) -> onnx.ModelProto:
    preprocessing = spec.preprocessing
    blocks = [2**halvings for halvings in range(12 if preprocessing.antialias else 1)]
    return onnx.parser.parse_model(
        _ENDS.format(
            opset=OPSET,
            floor=f"{spec.architecture.score_floor / NEARLY:.12f}",
            long_side=preprocessing.long_side,
            short_side=preprocessing.short_side or preprocessing.long_side,
            multiple=preprocessing.multiple,
            block_count=len(blocks),
            blocks=", ".join(map(str, blocks)),
        )
    )
