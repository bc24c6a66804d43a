"""Which layers of a graph can run in int8, and what passes through them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tightbox.inference.exports.onnx_file import cut, start_session
from tightbox.inference.exports.parts import CANVASES, SIZES, Part

Canvas = tuple[NDArray[np.uint8], NDArray[np.int64]]  # a batch of one, and its size


class Layer(NamedTuple):
    """A convolution or a matrix product. The levels of a pyramid may share its weight."""

    node: onnx.NodeProto
    weight: NDArray[np.float32]
    result: str  # its output, or that of a ReLU which alone reads it

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def is_depthwise(self) -> bool:
        return self.is_convolution and self.weight.shape[1] == 1


class Seen(NamedTuple):
    """A tensor's values by channel. Its ends are those of a usual image, so that one outlier does not set them."""

    low: NDArray[np.float32]  # [images, C]
    high: NDArray[np.float32]
    mean: NDArray[np.float32]  # [C]
    positions: float  # in an image


def trunk_layers(model: onnx.ModelProto) -> tuple[list[Layer], list[str]]:
    """The layers before any box is chosen, but for the last ones, and the outputs of those last ones.

    So predictors, box decoding, attention and SABL's stage all stay in float.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    after_choice: set[str] = set()
    trunk, readers = [], dict[str, list[onnx.NodeProto]]()
    for node in model.graph.node:
        if node.op_type == "TopK" or not after_choice.isdisjoint(node.input):
            after_choice.update(node.output)
        else:
            trunk.append(node)
        for name in node.input:
            readers.setdefault(name, []).append(node)
    layers, ends, feeding = [], [], set[str]()
    for node in reversed(trunk):
        feeds_a_layer = not feeding.isdisjoint(node.output)
        is_layer = node.op_type in ("Conv", "MatMul") and node.input[1] in weights
        if is_layer or (feeds_a_layer and node.op_type != "Shape"):
            feeding.update(node.input)
        if is_layer and feeds_a_layer:
            first, *others = readers[node.output[0]]
            result = first.output[0] if first.op_type == "Relu" and not others else node.output[0]
            layers.append(Layer(node, numpy_helper.to_array(weights[node.input[1]]), result))
        elif is_layer:
            ends.append(node.output[0])
    return layers[::-1], ends


def run_trunk(model: onnx.ModelProto, names: Sequence[str], canvases: Iterable[Canvas]) -> list[list[NDArray]]:
    """The named tensors for each canvas."""
    part = Part((CANVASES, SIZES), tuple(names))
    session = start_session(cut(model, part), part)
    return [session(canvas) for canvas in canvases]


def observe(model: onnx.ModelProto, layers: Sequence[Layer], canvases: Iterable[Canvas]) -> dict[str, Seen]:
    """What enters and leaves each layer. It is reduced within the graph, so memory stays flat."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    tensors = {name: layer for layer in layers for name in (layer.node.input[0], layer.result)}
    reductions = ("ReduceMin", "ReduceMax", "ReduceMean")
    for name, layer in tensors.items():
        axes = [0, *range(2, layer.weight.ndim)] if layer.is_convolution else []  # none means all
        probed.graph.initializer.append(numpy_helper.from_array(np.array(axes, np.int64), f"{name}/axes"))
        probed.graph.node.extend(
            helper.make_node(kind, [name, f"{name}/axes"], [f"{name}/{kind}"]) for kind in reductions
        )
        probed.graph.node.append(helper.make_node("Shape", [name], [f"{name}/Shape"]))
    names = [f"{name}/{kind}" for name in tensors for kind in (*reductions, "Shape")]
    columns = dict(zip(names, zip(*run_trunk(probed, names, canvases), strict=True), strict=True))
    seen = {}
    for name, layer in tensors.items():
        low, high, mean = (np.array([row.ravel() for row in columns[f"{name}/{kind}"]]) for kind in reductions)
        shapes = np.delete(columns[f"{name}/Shape"], 1 if layer.is_convolution else -1, axis=1)
        seen[name] = Seen(low, high, mean.mean(0), float(shapes.prod(1).mean()))
    return seen
