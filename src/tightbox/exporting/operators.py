"""Standard ONNX operators for what torch's exporter lacks, or writes in a form that runtimes are slow at."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.onnx import symbolic_helper

OPSET = 19  # the first with DeformConv

# The exporter's graph and its values have no public types.
Graph = Any
Value = Any


def _constant(graph: Graph, value: Any) -> Value:
    return graph.op("Constant", value_t=torch.tensor(value))


def _rank(value: Value) -> int:
    return value.type().dim()


@symbolic_helper.parse_args("v", "v", "v", "f", "i")
def _surviving_scores(graph: Graph, boxes: Value, scores: Value, labels: Value, overlap: float, limit: int) -> Value:
    # Each class is moved clear of the others, so that one pass suppresses within classes and applies one limit.
    spacing = graph.op("Add", graph.op("ReduceMax", boxes, keepdims_i=0), _constant(graph, 1.0))
    shifts = graph.op("Mul", graph.op("Cast", labels, to_i=torch.onnx.TensorProtoDataType.FLOAT), spacing)
    apart = graph.op("Add", boxes, graph.op("Unsqueeze", shifts, _constant(graph, [2])))
    one_class = graph.op("Unsqueeze", scores, _constant(graph, [1]))
    settings = (_constant(graph, [setting]) for setting in (limit, overlap, 0.0))
    chosen = graph.op("NonMaxSuppression", apart, one_class, *settings)
    places = graph.op("Gather", chosen, _constant(graph, [0, 2]), axis_i=1)
    nothing = graph.op("Mul", scores, _constant(graph, 0.0))
    return graph.op("ScatterND", nothing, places, graph.op("GatherND", scores, places))


def _deform_conv(graph: Graph, features: Value, weight: Value, offsets: Value, mask: Value, *rest: Value) -> Value:
    bias, settings = rest[0], [symbolic_helper._get_const(setting, "i", "setting") for setting in rest[1:7]]
    strides, pads, dilations = settings[:2], settings[2:4], settings[4:]
    # torchvision reads the number of groups from shapes, which a trace holds as variables.
    groups = graph.original_node.inputsAt(0).type().sizes()[1] // weight.type().sizes()[1]
    return graph.op(
        "DeformConv",
        *(features, weight, offsets, bias, mask),
        strides_i=strides,
        pads_i=pads * 2,
        dilations_i=dilations,
        group_i=groups,
    )


def _transposed(graph: Graph, matrices: Value) -> Value:
    *leading, rows, columns = range(_rank(matrices))
    return graph.op("Transpose", matrices, perm_i=[*leading, columns, rows])


def _sinh(graph: Graph, value: Value) -> Value:
    # Few runtimes have a vectorized Sinh.
    grown, shrunk = graph.op("Exp", value), graph.op("Exp", graph.op("Neg", value))
    return graph.op("Mul", graph.op("Sub", grown, shrunk), _constant(graph, 0.5))


def _sigmoid(graph: Graph, value: Value) -> Value:
    # ONNX Runtime's is off by 1e-7 whatever the value, which shuffles the ranks of faint keys and candidates.
    return graph.op("Reciprocal", graph.op("Add", graph.op("Exp", graph.op("Neg", value)), _constant(graph, 1.0)))


# The exporter's own forms of the next four work out ranks and axes on every run, in up to twenty nodes each.


@symbolic_helper.parse_args("v", "i", "i")
def _flatten(graph: Graph, value: Value, first: int, last: int) -> Value:
    return _reshaped(graph, value, first, last, [-1])


@symbolic_helper.parse_args("v", "i", "none")
def _unflatten(graph: Graph, value: Value, axis: int, sizes: Value) -> Value:
    parts = _listed(graph, sizes)
    is_open = any(isinstance(part, int) and part < 0 for part in parts)
    return _reshaped(graph, value, axis, axis, parts if is_open else [-1, *parts[1:]])


def _expand(graph: Graph, value: Value, sizes: Value, _implicit: Value) -> Value:
    kept_as_one = [1 if isinstance(size, int) and size < 0 else size for size in _listed(graph, sizes)]
    return graph.op("Expand", value, _vector(graph, kept_as_one))


def _tile(graph: Graph, value: Value, repeats: Value) -> Value:
    counts = _listed(graph, repeats)
    return graph.op("Tile", value, _vector(graph, [1] * (_rank(value) - len(counts)) + counts))


def _reshaped(graph: Graph, value: Value, first: int, last: int, sizes: list[Value]) -> Value:
    """Replace the axes from `first` to `last` by `sizes`."""
    rank = _rank(value)
    before = [0] * (first % rank)  # to Reshape, 0 keeps a size
    after = [graph.op("Shape", value, start_i=last % rank + 1)] if last % rank + 1 < rank else []
    return graph.op("Reshape", value, _vector(graph, before + sizes + after))


def _listed(graph: Graph, sizes: Value) -> list[Value]:
    """The items of a list of sizes: numbers where they are constant, and otherwise vectors of one."""
    if not symbolic_helper._is_packed_list(sizes):
        return symbolic_helper._get_const(sizes, "is", "sizes")
    return [
        symbolic_helper._get_const(size, "i", "size")
        if symbolic_helper._is_constant(size)
        else graph.op("Unsqueeze", size, _constant(graph, [0]))
        for size in symbolic_helper._unpack_list(sizes)
    ]


def _vector(graph: Graph, sizes: list[Value]) -> Value:
    if all(isinstance(size, int) for size in sizes):
        return _constant(graph, sizes)
    return graph.op(
        "Concat", *(_constant(graph, [size]) if isinstance(size, int) else size for size in sizes), axis_i=0
    )


TRANSLATIONS: dict[str, Callable[..., Value]] = {
    "tightbox::surviving_scores": _surviving_scores,
    "torchvision::deform_conv2d": _deform_conv,
    "aten::mT": _transposed,
    "aten::sinh": _sinh,
    "aten::sigmoid": _sigmoid,
    "aten::flatten": _flatten,
    "aten::unflatten": _unflatten,
    "aten::expand": _expand,
    "aten::tile": _tile,
}


@contextmanager
def translations() -> Iterator[None]:
    """torch keeps these for the whole process, so they are withdrawn afterwards."""
    for name, translate in TRANSLATIONS.items():
        torch.onnx.register_custom_op_symbolic(name, translate, OPSET)
    try:
        yield
    finally:
        for name in TRANSLATIONS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
