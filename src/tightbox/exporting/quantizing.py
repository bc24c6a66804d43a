"""Putting layers of a graph in int8, as pairs of QuantizeLinear and DequantizeLinear that runtimes fuse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tightbox.exporting.calibrating import Layer, Seen

# Processors without VNNI add two products in 16 bits, which full-range weights overflow. Depthwise kernels do not.
WEIGHT_LEVELS, DEPTHWISE_LEVELS = 63, 127
USUAL_IMAGE = 0.9  # the quantile of the images' extremes that a range covers


class Quantizer:
    """Builds one quantized copy of a graph.

    ONNX Runtime's integer convolutions need one scale for a whole input, and a quantized output too. OpenVINO's give
    floats, and its depthwise ones take a scale for each channel.
    """

    def __init__(self, model: onnx.ModelProto, seen: Mapping[str, Seen], for_openvino: bool) -> None:
        self.model, self.seen, self.for_openvino = model, seen, for_openvino
        self.tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self.rounded: dict[tuple[str, bool], tuple[str, NDArray[np.float32]]] = {}

    def quantize(self, layers: Sequence[Layer]) -> onnx.ModelProto:
        chosen = {layer.node.output[0]: layer for layer in layers}
        results = set() if self.for_openvino else {layer.result for layer in layers if layer.is_convolution}
        for original in self.model.graph.node:
            node, name = onnx.NodeProto(), original.output[0]
            node.CopyFrom(original)
            if name in chosen:
                node.input[:] = self._inputs(chosen[name])
            self.nodes.append(node)
            if name in results:
                node.output[0] = f"{name}/exact"
                self._round(name, by_channel=False, source=node.output[0], target=name)
        read = {name for node in self.nodes for name in node.input}
        graph, tensors = self.model.graph, [tensor for name, tensor in self.tensors.items() if name in read]
        graph = helper.make_graph(self.nodes, graph.name, graph.input, graph.output, tensors)
        return helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)

    def _inputs(self, layer: Layer) -> list[str]:
        source, weight_name, *bias_name = layer.node.input
        by_channel = self.for_openvino and layer.is_depthwise
        if (source, by_channel) not in self.rounded:
            self._round(source, by_channel, source, target=f"{source}/rounded{by_channel:d}")
        features, feature_scale = self.rounded[source, by_channel]

        axis = 0 if layer.is_convolution else 1  # of the outputs
        others = tuple(other for other in range(layer.weight.ndim) if other != axis)
        levels = DEPTHWISE_LEVELS if layer.is_depthwise else WEIGHT_LEVELS
        scale = np.abs(layer.weight).max(others, keepdims=True).clip(min=1e-4) / levels
        whole = np.round(layer.weight / scale)
        weight = self._dequantized(weight_name, layer.node, whole.astype(np.int8), scale.ravel(), axis)
        if not layer.is_convolution:
            return [features, weight]

        bias = numpy_helper.to_array(self.tensors[bias_name[0]]) if bias_name else np.zeros(len(whole), np.float32)
        bias = (bias + _mean_output(layer.weight - whole * scale, self.seen[source].mean)).astype(np.float32)
        name = f"{layer.node.output[0]}/bias"
        if self.for_openvino:
            return [features, weight, self._constant(name, bias)]
        bias_scale = scale.ravel() * feature_scale
        whole_bias = np.round(bias / bias_scale).clip(-(2**30), 2**30).astype(np.int32)
        return [features, weight, self._dequantized(name, layer.node, whole_bias, bias_scale, 0)]

    def _round(self, name: str, by_channel: bool, source: str, target: str) -> None:
        seen = self.seen[name]
        low, high = (seen.low, seen.high) if by_channel else (seen.low.min(1), seen.high.max(1))
        low = np.minimum(np.quantile(low, 1 - USUAL_IMAGE, axis=0), 0)
        high = np.maximum(np.quantile(high, USUAL_IMAGE, axis=0), 0)
        # A channel that was nearly silent in calibration may not be so later.
        scale = np.asarray(np.maximum(high - low, np.max(high - low) / 64 + 1e-6) / 255, np.float32)
        zero = np.asarray(np.round(-low / scale), np.uint8)
        steps = [self._constant(f"{target}/scale", scale), self._constant(f"{target}/zero", zero)]
        self.nodes.append(helper.make_node("QuantizeLinear", [source, *steps], [f"{target}/whole"]))
        self.nodes.append(helper.make_node("DequantizeLinear", [f"{target}/whole", *steps], [target]))
        self.rounded[name, by_channel] = target, scale

    def _dequantized(
        self, name: str, reader: onnx.NodeProto, whole: NDArray[Any], scale: NDArray[Any], axis: int
    ) -> str:
        parts = {"whole": whole, "scale": scale.astype(np.float32), "zero": np.zeros(len(scale), whole.dtype)}
        inputs = [self._constant(f"{name}/{part}", values) for part, values in parts.items()]
        target = f"{name}/for/{reader.output[0]}"
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [target], axis=axis))
        return target

    def _constant(self, name: str, values: NDArray[Any]) -> str:
        self.tensors[name] = numpy_helper.from_array(values, name)
        return name


def _mean_output(weight: NDArray[Any], input_means: NDArray[Any]) -> NDArray[Any]:
    """Of a convolution with any number of groups. That of the weights' rounding error belongs in the bias."""
    by_group = input_means.reshape(-1, 1, weight.shape[1])
    taps = weight.reshape(len(by_group), -1, weight.shape[1], weight[0, 0].size).sum(-1)
    return (taps * by_group).sum(-1).ravel()
