"""An `.onnx` export on ONNX Runtime."""

import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import Any

from tightbox.errors import TightboxError
from tightbox.inference.exports.parts import Part, Session
from tightbox.inference.exports.runtimes import require, thread_count
from tightbox.inference.exports.winograd import use_winograd_in_onnx
from tightbox.model_file import decode_spec, why_unreadable

_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int64": 7}
_ONLY_FATAL = 4  # errors are raised as well as logged


class OnnxFile:
    def __init__(self, path: Path, device: str | None, content: bytes | None = None) -> None:
        self.path, self.device = path, device
        self.providers = _providers(device)
        self.on_cpu = len(self.providers) == 1
        try:
            self.model = _model_type().FromString(content or path.read_bytes())
        except require("google.protobuf.message").DecodeError as error:
            raise TightboxError(why_unreadable(path)) from error
        if not self.model.graph.node or not self.model.opset_import:
            raise TightboxError(why_unreadable(path))
        self.spec = decode_spec({entry.key: entry.value for entry in self.model.metadata_props}, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxFile, (self.path, self.device, self.model.SerializeToString())

    def compile(self, part: Part) -> Session:
        piece = cut(self.model, part)
        try:
            if self.on_cpu:
                use_winograd_in_onnx(piece)
            return start_session(piece, part, self.providers)
        except Exception as error:  # ONNX Runtime's errors share no type
            raise TightboxError(
                f"ONNX Runtime can't run {self.path}. If the file was changed after export, export the model again; "
                f"otherwise upgrade ONNX Runtime. It says: {str(error).strip()}"
            ) from error


def start_session(model: Any, part: Part, providers: list[Any] | None = None) -> Session:
    runtime = require("onnxruntime")
    runtime.disable_telemetry_events()  # in case it was imported before its opt-out was set
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count(), _ONLY_FATAL
    # Between runs the cores are needed for decoding and resizing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(model.SerializeToString(), options, providers or _providers("cpu"))
    names = [port.name for port in part.inputs]
    return lambda inputs: session.run(part.outputs, dict(zip(names, inputs, strict=True)))


def cut(model: Any, part: Part) -> Any:
    """The nodes between the part's inputs and outputs, as a model."""
    given, needed, nodes = {port.name for port in part.inputs}, set(part.outputs), []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output) and given.isdisjoint(node.output):
            nodes.append(node)
            needed.update(node.input)
    piece = type(model)(ir_version=model.ir_version, opset_import=model.opset_import)
    piece.graph.name = model.graph.name
    piece.graph.node.extend(reversed(nodes))
    piece.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in needed)
    for name, dtype, shape in part.inputs:
        sizes = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in shape]
        tensor = {"elem_type": _ELEMENT_TYPES[dtype], "shape": {"dim": sizes}}
        piece.graph.input.add(name=name, type={"tensor_type": tensor})
    for name in part.outputs:
        piece.graph.output.add(name=name)
    return piece


@cache
def _model_type() -> Any:
    """`onnx.ModelProto`, from its one module: the rest of the package takes longer to import than a whole `predict`."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    schema = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    return run_path(schema.origin)["ModelProto"] if schema and schema.origin else require("onnx").ModelProto


def _providers(device: str | None) -> list[Any]:
    cpu, cuda = "CPUExecutionProvider", "CUDAExecutionProvider"
    has_cuda = cuda in require("onnxruntime").get_available_providers()
    if device == "cpu" or (device is None and not has_cuda):
        return [cpu]
    kind, _, index = (device or "cuda").partition(":")
    if not has_cuda or kind != "cuda" or not (index or "0").isdecimal():
        choices = "cpu, cuda" if has_cuda else "cpu. For cuda, install onnxruntime-gpu in place of onnxruntime"
        raise TightboxError(f"This ONNX Runtime has no device {device!r}. Choose from: {choices}.")
    return [(cuda, {"device_id": int(index or 0), "use_tf32": 0}), cpu]
