"""An `.xml` export, with its `.bin`, on OpenVINO."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.errors import TightboxError
from tightbox.inference.exports.parts import Part, Session
from tightbox.inference.exports.runtimes import require, thread_count
from tightbox.inference.exports.winograd import use_winograd_in_openvino
from tightbox.model_file import METADATA_KEY, decode_spec

CHECKSUM_KEY = "tightbox_weights_crc32"  # any weights of the same size would load, and give wrong boxes


class OpenVinoFile:
    def __init__(self, path: Path, device: str | None, contents: tuple[bytes, bytes] | None = None) -> None:
        self.path, self.core = path, require("openvino").Core()
        self.device = (device or "cpu").upper().replace(":", ".")
        self.on_cpu = self.device == "CPU"
        if not self.on_cpu and self.device not in self.core.available_devices:
            choices = ", ".join(self.core.available_devices).lower()
            raise TightboxError(f"OpenVINO has no device {device!r} here. Choose from: {choices}.")
        self.contents = contents or _read_both(path)
        try:
            self.model = self.core.read_model(*self.contents)
        except RuntimeError as error:
            raise TightboxError(
                f"{path} or its {weights_of(path).name} is damaged, or they are no OpenVINO model. "
                "Copy both files again."
            ) from error
        metadata = {key: self._note(key) for key in (METADATA_KEY, CHECKSUM_KEY) if self.model.has_rt_info(key)}
        self.spec = decode_spec(metadata, path)
        if metadata.get(CHECKSUM_KEY) != checksum(self.contents[1]):
            raise TightboxError(f"{weights_of(path)} is damaged, or is another export's. Copy both files again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenVinoFile, (self.path, self.device, self.contents)

    def _note(self, key: str) -> str:
        return self.model.get_rt_info(key).astype(str)

    def compile(self, part: Part) -> Session:
        # Left to itself, OpenVINO computes in 16 bits where the processor can, which moves boxes.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        if self.on_cpu:
            settings["INFERENCE_NUM_THREADS"] = str(thread_count())
        try:
            piece = _cut(self.model, part)
            if self.on_cpu:
                use_winograd_in_openvino(piece)
            request = self.core.compile_model(piece, self.device, settings).create_infer_request()
        except (RuntimeError, KeyError) as error:
            raise TightboxError(
                f"OpenVINO can't run {self.path} on its {self.device}. Use the CPU, or export the model again. "
                f"It says: {str(error).strip()}"
            ) from error
        busy = Lock()  # a request serves one thread at a time

        def run(inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
            with busy:
                return list(request.infer(list(inputs), share_inputs=True).to_tuple())

        return run


def is_openvino(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def weights_of(path: Path) -> Path:
    return path.with_suffix(".bin")


def files_of(path: Path) -> list[Path]:
    """All that make up the export, in either format."""
    return [path, weights_of(path)] if is_openvino(path) else [path]


def checksum(weights: bytes) -> str:
    return str(zlib.crc32(weights))


def _read_both(path: Path) -> tuple[bytes, bytes]:
    weights = weights_of(path)
    if not weights.is_file():
        raise TightboxError(f"{path} has no {weights.name} beside it. An OpenVINO export is both files.")
    return path.read_bytes(), weights.read_bytes()


def _cut(model: Any, part: Part) -> Any:
    openvino, model = require("openvino"), model.clone()
    tensors = {name: port for node in model.get_ops() for port in node.outputs() for name in port.get_names()}
    parameters = []
    for name, dtype, shape in part.inputs:
        sizes = [-1 if isinstance(size, str) else size for size in shape]
        parameters.append(openvino.opset13.parameter(sizes, np.dtype(dtype), name=name))
        for reader in tensors[name].get_target_inputs():
            reader.replace_source_output(parameters[-1].output(0))
    cut = openvino.Model([tensors[name] for name in part.outputs], parameters)
    cut.validate_nodes_and_infer_types()
    return cut
