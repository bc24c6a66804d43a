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
from tightbox.model_file import METADATA_KEY, decode_spec

CHECKSUM_KEY = "tightbox_weights_crc32"  # any weights of the same size would load, and give wrong boxes


class OpenVinoFile:
    def __init__(self, path: Path, device: str | None) -> None:
        self.path, self.core = path, require("openvino").Core()
        self.device = (device or "cpu").upper().replace(":", ".")
        self.on_cpu = self.device == "CPU"
        if not self.on_cpu and self.device not in self.core.available_devices:
            choices = ", ".join(self.core.available_devices).lower()
            raise TightboxError(f"OpenVINO has no device {device!r} here. Choose from: {choices}.")
        self.model = self._read()
        metadata = {key: self._note(key) for key in (METADATA_KEY, CHECKSUM_KEY) if self.model.has_rt_info(key)}
        self.spec = decode_spec(metadata, path)
        if metadata.get(CHECKSUM_KEY) != checksum(weights_of(path)):
            raise TightboxError(f"{weights_of(path)} is damaged, or is another export's. Copy both files again.")

    def _read(self) -> Any:
        path, weights = self.path, weights_of(self.path)
        if not weights.is_file():
            raise TightboxError(f"{path} has no {weights.name} beside it. An OpenVINO export is both files.")
        try:
            # Not mapped: an export over these files must not pull the weights from under a running model.
            return self.core.read_model(path, weights, {"ENABLE_MMAP": False})
        except RuntimeError as error:
            raise TightboxError(
                f"{path} or its {weights.name} is damaged, or they are no OpenVINO model. Copy both files again."
            ) from error

    def _note(self, key: str) -> str:
        return self.model.get_rt_info(key).astype(str)

    def compile(self, part: Part) -> Session:
        # Left to itself, OpenVINO computes in 16 bits where the processor can, which moves boxes.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        if self.on_cpu:
            settings["INFERENCE_NUM_THREADS"] = str(thread_count())
        try:
            request = self.core.compile_model(_cut(self.model, part), self.device, settings).create_infer_request()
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


def weights_of(path: Path) -> Path:
    return path.with_suffix(".bin")


def checksum(path: Path) -> str:
    return str(zlib.crc32(path.read_bytes()))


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
